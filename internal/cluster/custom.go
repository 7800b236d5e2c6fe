package cluster

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
)

var streamErrors = apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")

// Decoded is a pointer to a struct that holds the fields we want of an object's JSON.
type Decoded[J, T any] interface {
	*J
	View() (*view.Meta, *T)
}

// Custom lists and watches one of MCM's resources. It decodes straight into J, since
// client-go would scan each object six times and keep all of it.
func Custom[J, T any, P Decoded[J, T]](client *Client, namespace, resource string) Informer[T] {
	request := func(options metav1.ListOptions) *rest.Request {
		return client.MCM.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).
			SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	}
	return Informer[T]{
		Name: resource,
		list: func(ctx context.Context, options metav1.ListOptions) (*page[T], error) {
			result := request(options).Do(ctx)
			if err := result.Error(); err != nil {
				return nil, err
			}
			body, _ := result.Raw() // its error is the one above
			var list struct {
				Metadata metav1.ListMeta `json:"metadata"`
				Items    []J             `json:"items"`
			}
			if err := json.Unmarshal(body, &list); err != nil {
				return nil, err
			}
			p := &page[T]{ListMeta: list.Metadata}
			for i := range list.Items {
				p.items = append(p.items, itemOf[J, T, P](&list.Items[i]))
			}
			return p, nil
		},
		watch: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.Watch = true
			body, err := request(options).Stream(ctx)
			if err != nil {
				return nil, err
			}
			return watch.NewStreamWatcher(eventDecoder[J, T, P]{body, json.NewDecoder(body)}, streamErrors), nil
		},
	}
}

func itemOf[J, T any, P Decoded[J, T]](object P) Item[T] {
	meta, v := object.View()
	return Item[T]{Key: meta.Key(), Version: meta.ResourceVersion, View: v}
}

type eventDecoder[J, T any, P Decoded[J, T]] struct {
	body   io.Closer
	stream *json.Decoder
}

func (d eventDecoder[J, T, P]) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object J               `json:"object"`
	}
	err := d.stream.Decode(&event)
	switch {
	case event.Type == watch.Error:
		// Its Status did not fit J. Whatever it said, a new list is the cure.
		return watch.Error, &apierrors.NewResourceExpired("the API server ended the watch").ErrStatus, nil
	case err != nil:
		return "", nil, err
	}
	return event.Type, carry(itemOf[J, T, P](&event.Object)), nil
}

func (d eventDecoder[J, T, P]) Close() {
	_ = d.body.Close() // nothing was written
}
