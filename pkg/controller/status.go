package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// patchTries is how often a patch is sent again because MCM wrote fields that do not concern us.
const patchTries = 3

// store is the one place where a record reaches its Machine, with the log line and the Event.
func (c *Controller) store(ctx context.Context, m *view.Machine, r record.Record) error {
	if m.StateLabel == r.State && reflect.DeepEqual(m.Record, &r) {
		return nil
	}
	text, err := r.Encode()
	if err != nil {
		return err
	}
	if err := c.patch(ctx, m, &r, &r.State, &text); err != nil {
		return err
	}
	before := m.OwnRecord()
	if before != nil && before.State == r.State && before.Reason == r.Reason {
		return nil
	}
	log.FromContext(ctx).Info(r.Message, "state", r.State, "reason", r.Reason, "pool", m.Pool(), "node", m.Node)
	if r.State == record.Scrubbed && (before == nil || before.Scrub == nil) {
		c.observeScrub(m)
	}
	if err := c.announce(ctx, m, r.Outcome); err != nil {
		// The record is what counts, and is not written twice for the sake of an Event.
		log.FromContext(ctx).Info("Could not create the Event", "cause", err.Error())
	}
	return nil
}

func (c *Controller) erase(ctx context.Context, m *view.Machine) error {
	return c.patch(ctx, m, nil, nil, nil)
}

// patch sets or, for nil, removes our label and annotation, provided that the Machine is still as m shows it.
func (c *Controller) patch(ctx context.Context, m *view.Machine, r *record.Record, state *record.State, text *string) error {
	var body struct {
		Metadata struct {
			ResourceVersion string                   `json:"resourceVersion"`
			Labels          map[string]*record.State `json:"labels"`
			Annotations     map[string]*string       `json:"annotations"`
		} `json:"metadata"`
	}
	body.Metadata.Labels = map[string]*record.State{record.StateLabel: state}
	body.Metadata.Annotations = map[string]*string{record.Annotation: text}
	machines := c.source.Control.Metadata.Resource(mcm.SchemeGroupVersion.WithResource("machines")).Namespace(m.Namespace)

	for range patchTries {
		row := c.source.Machines.Item(m.NamespacedName)
		if !reflect.DeepEqual(row.View, m) {
			break
		}
		body.Metadata.ResourceVersion = row.Version
		data, err := json.Marshal(body)
		if err != nil {
			return err
		}
		patched, err := machines.Patch(ctx, m.Name, types.MergePatchType, data, metav1.PatchOptions{})
		switch {
		case err == nil:
			after := *m
			after.Record, after.StateLabel = r, ptr.Deref(state, "")
			c.source.Machines.Advance(row.Version, cluster.Item[view.Machine]{Key: row.Key, Version: patched.ResourceVersion, View: &after})
			return nil
		case apierrors.IsConflict(err):
			err = c.informers.Machines.Refresh(ctx, &c.source.Machines, row)
		}
		if err != nil {
			return fmt.Errorf("record on Machine %s: %w", m.Name, err)
		}
	}
	return errStale
}

// announce creates the Event itself, since client-go's recorder drops Events under load.
func (c *Controller) announce(ctx context.Context, m *view.Machine, outcome record.Outcome) error {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: m.Namespace, GenerateName: m.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: mcm.SchemeGroupVersion.String(), Kind: "Machine", Namespace: m.Namespace, Name: m.Name, UID: m.UID},
		Type:           corev1.EventTypeNormal,
		Reason:         string(outcome.Reason),
		Message:        string(outcome.State) + ": " + outcome.Message,
		Source:         corev1.EventSource{Component: Name},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if outcome.State == record.Failed || outcome.Reason == record.DrainBlocked {
		event.Type = corev1.EventTypeWarning
	}
	_, err := c.source.Control.Core.Events(m.Namespace).Create(ctx, event, metav1.CreateOptions{})
	return err
}

func (c *Controller) observeScrub(m *view.Machine) {
	since := c.remember(m, func(*memory) {}).dueSince
	if class := c.source.Class(m); class != nil && !since.IsZero() {
		c.options.Metrics.delay.WithLabelValues(class.Provider).Observe(time.Since(since).Seconds())
	}
}
