// Package recorder is the one writer of records and Events, and the one place
// that turns the result of a reconcile into a requeue.
package recorder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// Component is our name in logs and Events.
const Component = "userdata-scrubber"

// patchTries is how often a patch is sent again because MCM wrote fields that do not concern us.
const patchTries = 3

// ErrStale means that the Machine changed under a decision, which must be made again.
var ErrStale = errors.New("the Machine has changed")

// Recorder writes what the controllers of one namespace have found.
type Recorder struct {
	Source  *provider.Source
	Metrics *Metrics
}

// Store writes a record with its log line and Events. It fails with ErrStale if the Machine is no longer as m shows it.
func (r *Recorder) Store(ctx context.Context, m *view.Machine, next record.Record) error {
	if next.Version = next.Format(); m.StateLabel == next.State && reflect.DeepEqual(m.Record, &next) {
		return nil
	}
	text, err := next.Encode()
	if err != nil {
		return err
	}
	switch {
	case m.Fits(text):
		err = r.patch(ctx, m, &next, &next.State, &text)
	case m.StateLabel == next.State && m.Record == nil:
		return nil
	default:
		// The record before must not stand. The label keeps the Event from being repeated.
		err = r.patch(ctx, m, nil, &next.State, nil)
	}
	if err != nil {
		return err
	}
	before := m.OwnRecord()
	if before.UnderWay() != next.UnderWay() {
		r.Source.MachineChanged(m.Name)
	}
	if next.Drifted() && !before.Drifted() {
		r.Metrics.ObserveDrift(r.Source.Provider(m))
	}
	if before == nil || before.State != next.State || before.Reason != next.Reason {
		log.FromContext(ctx).Info(next.Message, "state", next.State, "reason", next.Reason, "pool", m.Pool(), "node", m.Node)
		r.Event(ctx, m, next.Outcome)
		if concernsUsers(before, next) {
			r.NodeEvent(ctx, m, next.Outcome)
		}
	}
	return nil
}

// patch sets or, for nil, removes our label and annotation, provided that the Machine is still as m shows it.
func (r *Recorder) patch(ctx context.Context, m *view.Machine, next *record.Record, state *record.State, text *string) error {
	var body struct {
		Metadata struct {
			ResourceVersion string                   `json:"resourceVersion"`
			Labels          map[string]*record.State `json:"labels"`
			Annotations     map[string]*string       `json:"annotations"`
		} `json:"metadata"`
	}
	body.Metadata.Labels = map[string]*record.State{record.StateLabel: state}
	body.Metadata.Annotations = map[string]*string{record.Annotation: text}
	s := r.Source
	machines := s.Control.Metadata.Resource(mcm.SchemeGroupVersion.WithResource("machines")).Namespace(m.Namespace)

	for range patchTries {
		item := s.Machines.Item(m.NamespacedName)
		if item.View != m && !reflect.DeepEqual(item.View, m) {
			break
		}
		body.Metadata.ResourceVersion = item.Version
		data, err := json.Marshal(body)
		if err != nil {
			return err
		}
		patched, err := machines.Patch(ctx, m.Name, types.MergePatchType, data, metav1.PatchOptions{})
		switch {
		case err == nil:
			after := *m
			after.Record, after.StateLabel = next, ptr.Deref(state, "")
			s.Machines.Advance(item.Version, cluster.Item[view.Machine]{Key: item.Key, Version: patched.ResourceVersion, View: &after})
			return nil
		case apierrors.IsConflict(err):
			err = s.Informers().Machines.Refresh(ctx, &s.Machines, item)
		}
		if err != nil {
			return fmt.Errorf("record on Machine %s: %w", m.Name, err)
		}
	}
	return ErrStale
}
