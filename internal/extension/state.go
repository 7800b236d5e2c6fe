package extension

import (
	"context"
	"fmt"
	"maps"

	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

// saveState copies the halts and other holders' pauses into the Extension's
// state. It does so at each change, because gardenlet may save that state
// before it has asked us to migrate.
func (c *converger) saveState(ctx context.Context, ex *extensionsapi.Extension, current *ledger.Ledger) error {
	lasting := current.Clone()
	lasting.Controller = nil
	clear(lasting.Restarts)
	clear(lasting.Wipes)
	delete(lasting.Pauses, Holder)

	before := ex.DeepCopy()
	ex.Status.State = nil
	if len(lasting.Halts)+len(lasting.Pauses) > 0 {
		text, err := lasting.Encode()
		if err != nil {
			return err
		}
		ex.Status.State = &runtime.RawExtension{Raw: []byte(text)}
	}
	return c.patchStatus(ctx, before, ex)
}

// restoreState puts what saveState kept into the new seed's ledger.
func (c *converger) restoreState(ctx context.Context, ex *extensionsapi.Extension) error {
	if ex.Status.State == nil {
		return nil
	}
	saved, err := ledger.Parse(string(ex.Status.State.Raw))
	if err != nil {
		return fmt.Errorf("the Extension's state is no copy of the ledger: %w", err)
	}
	_, err = ledger.Store{Client: c.client, Namespace: ex.Namespace}.Update(ctx, func(l *ledger.Ledger) error {
		maps.Copy(l.Halts, saved.Halts)
		maps.Copy(l.Pauses, saved.Pauses)
		return nil
	})
	return err
}
