package restarts

import (
	"encoding/json"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// spoilPool puts an unquoted number among the node template's labels. The API server accepts it, and MCM's types do not.
func (s *soak) spoilPool(m *soakMachine) {
	if s.oddPool != nil {
		return
	}
	setTier := func(value string) {
		deployment := &unstructured.Unstructured{}
		deployment.SetGroupVersionKind(machinev1.SchemeGroupVersion.WithKind("MachineDeployment"))
		deployment.SetNamespace(s.env.Namespace)
		deployment.SetName(m.Pool.Deployment)
		patch := `{"spec":{"template":{"spec":{"nodeTemplate":{"metadata":{"labels":{"tier":` + value + `}}}}}}}`
		s.env.Must(s.env.Control.Client.Patch(s.env.T.Context(), deployment, client.RawPatch(types.MergePatchType, []byte(patch))))
	}
	s.oddPool = m.Pool
	setTier("1")
	s.within(4*time.Second, func() {
		setTier("null")
		s.oddPool = nil
	})
}

func (s *soak) spoilMarks(m *soakMachine) {
	value := soakPick(s, "", "false")
	m.oddMarksUntil = time.Now().Add(5 * time.Second)
	s.unlessGone(m.UpdateNode(s.env.T.Context(), func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.MarksAnnotation, value)
	}))
}

// cleanUpOddMarks is the administrator who takes off what only our annotation could have shown to be ours.
// Our taint needs no such proof, so that is left to the controller.
func (s *soak) cleanUpOddMarks() {
	for _, m := range s.world.live {
		if m.oddMarksUntil.IsZero() || time.Now().Before(m.oddMarksUntil) {
			continue
		}
		var restarting bool
		s.unlessGone(m.UpdateNode(s.env.T.Context(), func(node *corev1.Node) {
			if restarting = hasOurTaint(node); restarting {
				return
			}
			node.Spec.Unschedulable = m.marks.cordoned
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
			delete(node.Annotations, record.MarksAnnotation)
			if node.Annotations[record.ScaleDownDisabled] = m.marks.scaleDownDisabled; m.marks.scaleDownDisabled == "" {
				delete(node.Annotations, record.ScaleDownDisabled)
			}
		}))
		if !restarting {
			m.oddMarksUntil = time.Time{}
		}
	}
}

// mayLoseMemory keeps the record and the ledger from being lost together, after which nothing could know of a stopped VM.
func (s *soak) mayLoseMemory() bool {
	if time.Since(s.memoryLostAt) < 5*time.Second {
		return false
	}
	s.memoryLostAt = time.Now()
	return true
}

func (s *soak) spoilRecord(m *soakMachine) {
	if !s.mayLoseMemory() {
		return
	}
	s.unlessGone(m.Update(s.env.T.Context(), func(object *machinev1.Machine) {
		text, recorded := object.Annotations[record.Annotation]
		if !recorded {
			return
		}
		var fields map[string]json.RawMessage
		s.env.Must(json.Unmarshal([]byte(text), &fields))
		fields["restart"] = json.RawMessage("{}")
		spoiled, err := json.Marshal(fields)
		s.env.Must(err)
		object.Annotations[record.Annotation] = string(spoiled)
	}))
}

func (s *soak) deleteLedger(*soakMachine) {
	if !s.mayLoseMemory() {
		return
	}
	// The deletion takes effect at some time during the request.
	stamp := func() {
		s.warden.mu.Lock()
		defer s.warden.mu.Unlock()
		s.warden.ledgerDeletedAt = time.Now()
	}
	stamp()
	defer stamp()
	s.unlessGone(s.env.Control.Client.Delete(s.env.T.Context(), &corev1.ConfigMap{ObjectMeta: s.env.Named(ledger.Name)}))
}
