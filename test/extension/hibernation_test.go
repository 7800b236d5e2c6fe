package extension

import (
	"errors"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
)

func TestHibernation(t *testing.T) {
	s := newShoot(t)
	pool, _, run := s.stopAVM()
	optIn := s.spec.Spec.Provider.Workers[0].Annotations
	fallAsleep := func() {
		s.hibernate()
		s.begin(reconcile)
		s.reconcileExtension()
	}
	finishFallingAsleep := func() {
		s.Eventually(s.controllerIs(0))
		s.stopShootManager()
		s.succeed()
	}
	wakeUp := func() {
		s.spec.Spec.Hibernation = nil
		s.stopShootManager = s.startResourceManager("", s.Target)
		s.reconcile()
	}

	t.Log("a stopped VM holds up no hibernation, and keeps the controller until its Machine goes")
	fallAsleep()
	s.Consistently(aWhile, s.controllerIs(1))
	s.Must(s.pausedIs(true)())
	run.Kill()
	s.Must(pool.Scale(t.Context(), 0))
	finishFallingAsleep()

	t.Log("the wake-up finds no restart to halt the pool for")
	wakeUp()
	s.Must(pool.Scale(t.Context(), 2))
	s.runController()
	deploytest.WaitForScrub(s.Env, pool, 1)

	t.Log("an unreadable ledger holds up none either")
	s.writeLedger("{")
	fallAsleep()
	s.writeLedger("")
	finishFallingAsleep()

	t.Log("an opt-out in its sleep is finished at the wake-up")
	s.optOut()
	s.reconcile()
	s.Eventually(s.controllerIsGone)
	wakeUp()
	s.Eventually(s.nothingIsDeployed)

	t.Log("so is the extension's removal, and its return before the wake-up leaves the controller its rights")
	s.spec.Spec.Provider.Workers[0].Annotations = optIn
	fallAsleep()
	finishFallingAsleep()
	flow := s.gardenlet()
	s.Must(flow.DestroyBeforeKubeAPIServer(t.Context()))
	s.Must(flow.WaitCleanupBeforeKubeAPIServer(t.Context()))
	s.Must(s.controllerIsGone())
	s.reconcile()
	stale := shootRights()
	s.Must(s.read(s.Target.Client, stale))
	wakeUp()
	s.Eventually(func() error {
		if fresh := shootRights(); s.read(s.Target.Client, fresh) != nil || fresh.GetUID() == stale.GetUID() {
			return errors.New("the controller's rights were not made anew")
		}
		return s.controllerIs(1)()
	})
}
