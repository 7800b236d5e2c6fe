package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
)

// Decoded is a pointer to a struct that holds the fields we want of an object's JSON.
type Decoded[J, T any] interface {
	*J
	// View is given what is wrong with the JSON, if anything. The other fields are decoded all the same.
	View(flaw error) (*view.Meta, *T)
}

// Custom lists and watches one of MCM's resources. It decodes straight into J, one object
// at a time, since client-go would scan each six times and keep a whole page of them.
func Custom[J, T any, P Decoded[J, T]](client *Client, namespace, resource string) Informer[T] {
	open := func(ctx context.Context, options metav1.ListOptions) (io.ReadCloser, error) {
		return client.MCM.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).
			SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
	}
	return Informer[T]{
		Name: resource,
		list: func(ctx context.Context, options metav1.ListOptions) (*page[T], error) {
			body, err := open(ctx, options)
			if err != nil {
				return nil, err
			}
			defer func() { _ = body.Close() }() // nothing was written
			return decodePage[J, T, P](json.NewDecoder(body))
		},
		watch: func(ctx context.Context, options metav1.ListOptions) (events[T], error) {
			options.Watch = true
			body, err := open(ctx, options)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = body.Close() })
			stream := json.NewDecoder(body)
			return func() (watch.EventType, Item[T], error) { return decodeEvent[J, T, P](stream) }, nil
		},
	}
}

func decodePage[J, T any, P Decoded[J, T]](stream *json.Decoder) (*page[T], error) {
	p := &page[T]{}
	_, err := stream.Token()
	for err == nil && stream.More() {
		var key json.Token
		switch key, err = stream.Token(); {
		case err != nil:
		case key == "items":
			p.items, err = decodeItems[J, T, P](stream)
		case key == "metadata":
			err = stream.Decode(&p.ListMeta)
		default:
			err = stream.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = stream.Token() // fails if the list was cut short
	}
	return p, err
}

func decodeItems[J, T any, P Decoded[J, T]](stream *json.Decoder) (items []Item[T], err error) {
	if start, err := stream.Token(); err != nil || start == nil {
		return nil, err
	}
	for stream.More() {
		var object J
		item, err := itemOf[J, T, P](&object, stream.Decode(&object))
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err = stream.Token()
	return items, err
}

func decodeEvent[J, T any, P Decoded[J, T]](stream *json.Decoder) (watch.EventType, Item[T], error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object J               `json:"object"`
	}
	err := stream.Decode(&event)
	if event.Type == watch.Error {
		// Its Status did not fit J. Whatever it said, a new list is the cure.
		return "", Item[T]{}, apierrors.NewResourceExpired("the API server ended the watch")
	}
	item, err := itemOf[J, T, P](&event.Object, err)
	return event.Type, item, err
}

// itemOf takes the error of decoding the object. A value of the wrong type, which the
// CRDs admit in places, is the object's own flaw. Any other error is the stream's.
func itemOf[J, T any, P Decoded[J, T]](object P, err error) (Item[T], error) {
	var flaw error
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		flaw = fmt.Errorf("%s has a value of the wrong type (%s)", strings.TrimPrefix(mistyped.Field, "object."), mistyped.Value)
	} else if err != nil {
		return Item[T]{}, err
	}
	meta, v := object.View(flaw)
	return Item[T]{Key: meta.Key(), Version: meta.ResourceVersion, View: v}, nil
}
