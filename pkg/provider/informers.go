package provider

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

// SecretVersion is all that is cached of a Secret.
type SecretVersion struct {
	types.NamespacedName
	Version string
}

// StoredLedger is the ledger, or why it cannot be read.
type StoredLedger struct {
	Ledger *ledger.Ledger
	Err    error
}

// Informers fill the Source's stores of the same names.
type Informers struct {
	Machines    cluster.Informer[view.Machine]
	Classes     cluster.Informer[view.Class]
	Sets        cluster.Informer[view.Set]
	Deployments cluster.Informer[view.Deployment]
	Secrets     cluster.Informer[SecretVersion]
	Ledgers     cluster.Informer[StoredLedger]
	// Nodes is usable only where there is a target cluster.
	Nodes cluster.Informer[view.Node]
}

// Informers returns the informers, which the caller may narrow.
func (s *Source) Informers() Informers {
	secrets := s.Control.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(s.Namespace)
	f := Informers{
		Machines:    cluster.Custom[view.MachineJSON, view.Machine](s.Control, s.Namespace, "machines"),
		Classes:     cluster.Custom[view.ClassJSON, view.Class](s.Control, s.Namespace, "machineclasses"),
		Sets:        cluster.Custom[view.SetJSON, view.Set](s.Control, s.Namespace, "machinesets"),
		Deployments: cluster.Custom[view.DeploymentJSON, view.Deployment](s.Control, s.Namespace, "machinedeployments"),
		Secrets: cluster.Typed("secrets", secrets, func(secret *metav1.PartialObjectMetadata) *SecretVersion {
			return &SecretVersion{types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name}, secret.ResourceVersion}
		}),
		Ledgers: cluster.Typed("configmaps", s.Control.Core.ConfigMaps(s.Namespace), func(configMap *corev1.ConfigMap) *StoredLedger {
			l, err := ledger.Parse(configMap.Data[ledger.Key])
			return &StoredLedger{l, err}
		}),
	}
	f.Sets.Optional, f.Ledgers.FieldSelector = true, "metadata.name="+ledger.Name
	if s.Target != nil {
		f.Nodes = cluster.Typed("nodes", s.Target.Core.Nodes(), s.NodeView)
	}
	return f
}

// NodeView makes the view of a Node that was read past the store.
func (s *Source) NodeView(node *corev1.Node) *view.Node {
	return view.NodeOf(node, s.SettingsIn(s.Namespace).Gate.AgentAnnotation)
}

// ControlError names the cause of a failed list in the control cluster.
func (s *Source) ControlError(err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the control cluster %s lacks MCM's CRDs (machine.sapcloud.io/v1alpha1): %w", s.Control.Host, err)
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		return fmt.Errorf("the control cluster %s refuses access: %w", s.Control.Host, err)
	}
	return fmt.Errorf("cannot reach the control cluster %s: %w", s.Control.Host, err)
}

// FreshNode reads a Node past the store. It returns nil if there is none.
func (s *Source) FreshNode(ctx context.Context, name string) (*corev1.Node, error) {
	if name == "" {
		return nil, nil
	}
	node, err := s.Target.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read node %s: %w", name, err)
	}
	return node, nil
}

// CurrentNode returns the view of a Node as the API server has it now, or nil. Most of a
// Node is its status, which is fetched only if the metadata shows that the store is behind.
func (s *Source) CurrentNode(ctx context.Context, name string) (*view.Node, error) {
	head, err := s.Target.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).Get(ctx, name, metav1.GetOptions{})
	if cached := s.Nodes.Item(types.NamespacedName{Name: name}); err == nil && head.ResourceVersion == cached.Version {
		return cached.View, nil
	}
	node, err := s.FreshNode(ctx, name)
	if node == nil {
		return nil, err
	}
	return s.NodeView(node), nil
}

// PutNode shows the result of a write to a Node in the store at once.
func (s *Source) PutNode(node *corev1.Node) {
	if key := (types.NamespacedName{Name: node.Name}); s.Nodes.Get(key) != nil {
		s.Nodes.Put(cluster.Item[view.Node]{Key: key, Version: node.ResourceVersion, View: s.NodeView(node)})
	}
}

// PatchNode writes an edit of a Node. It replaces whole lists, so it holds only if no one has touched the Node since it was read.
func (s *Source) PatchNode(ctx context.Context, node, edited *corev1.Node) (*corev1.Node, error) {
	if equality.Semantic.DeepEqual(node, edited) {
		return node, nil
	}
	patch, err := client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}).Data(edited)
	if err == nil {
		edited, err = s.Target.Core.Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("patch node %s: %w", node.Name, err)
	}
	s.PutNode(edited)
	return edited, nil
}

// PairWith is Pair for a Node that FreshNode returned.
func (s *Source) PairWith(m *view.Machine, node *corev1.Node) bootstrap.Pair {
	if node == nil {
		return s.Pair(m, nil)
	}
	return s.Pair(m, s.NodeView(node))
}

// LedgerStore reaches the ledger past the store.
func (s *Source) LedgerStore() ledger.Store {
	return ledger.Store{Client: s.Control.ConfigMaps, Namespace: s.Namespace}
}

// UpdateLedger changes the ledger, and shows the result in the store at once.
func (s *Source) UpdateLedger(ctx context.Context, change func(*ledger.Ledger) error) error {
	select {
	case s.ledgerTurn <- struct{}{}:
	case <-ctx.Done():
		return fmt.Errorf("write the ledger: %w", ctx.Err())
	}
	l, err := s.LedgerStore().Update(ctx, change)
	<-s.ledgerTurn
	if err == nil && l.ResourceVersion != "" {
		s.Ledgers.Put(cluster.Item[StoredLedger]{Key: s.Key(ledger.Name), Version: l.ResourceVersion, View: &StoredLedger{Ledger: l}})
	}
	return err
}
