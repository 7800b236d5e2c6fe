package recorder

import (
	"cmp"
	"context"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Event tells of an outcome on the Machine.
func (r *Recorder) Event(ctx context.Context, m *view.Machine, outcome record.Outcome) {
	about := corev1.ObjectReference{APIVersion: mcm.SchemeGroupVersion.String(), Kind: "Machine", Namespace: m.Namespace, Name: m.Name, UID: m.UID}
	r.create(ctx, r.Source.Control, about, outcome)
}

// NodeEvent tells the target cluster's users of an outcome, since they cannot see the Machine.
func (r *Recorder) NodeEvent(ctx context.Context, m *view.Machine, outcome record.Outcome) {
	if r.Source.Node(m.Node) != nil {
		// The kubelet gives the name as the UID, and that is what kubectl describe looks for.
		r.create(ctx, r.Source.Target, corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: m.Node, UID: types.UID(m.Node)}, outcome)
	}
}

// concernsUsers is true of the cordon and the end of a restart, of a final outcome, and of a mistake in the settings.
func concernsUsers(before *record.Record, next record.Record) bool {
	if next.UnderWay() {
		return next.Reason == record.Drain && before != nil && before.Reason == record.Cordon
	}
	return before.UnderWay() || next.Settings != "" || next.State == record.Scrubbed || next.Reason == record.InvalidPolicy || next.Reason == record.Drift
}

// create sends the Event itself, since client-go's recorder drops Events under load.
func (r *Recorder) create(ctx context.Context, in *cluster.Client, about corev1.ObjectReference, outcome record.Outcome) {
	now := metav1.NewTime(r.Source.Clock.Now())
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), GenerateName: about.Name + "-"},
		InvolvedObject: about,
		Type:           corev1.EventTypeNormal,
		Reason:         string(outcome.Reason),
		Message:        string(outcome.State) + ": " + outcome.Message,
		Source:         corev1.EventSource{Component: Component},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if outcome.State == record.Failed || outcome.Reason == record.DrainBlocked || outcome.Reason == record.Drift {
		event.Type = corev1.EventTypeWarning
	}
	// The typed client would also decode the reply.
	if err := in.Core.RESTClient().Post().Namespace(event.Namespace).Resource("events").Body(event).Do(ctx).Error(); err != nil {
		// The record is what counts, and is not written twice for the sake of an Event.
		log.FromContext(ctx).Info("Could not create the Event", "kind", about.Kind, "cause", err.Error())
	}
}
