package controller

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// The test plays the queue: machines are reconciled in a random order, some
// twice, and some that are woken no longer want their cloud.
func TestLanesBoundEachAccountAndLoseNoMachine(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var queue, working []string
	push := func(machine string) {
		if !slices.Contains(queue, machine) {
			queue = append(queue, machine)
		}
	}
	l := lanes{wake: push}
	left := map[string]bool{}
	for i := range 400 {
		machine := fmt.Sprintf("%d-%d", i%8, i)
		left[machine] = true
		push(machine)
	}
	for len(queue)+len(working) > 0 {
		at := slices.IndexFunc(queue, func(machine string) bool { return !slices.Contains(working, machine) })
		if len(working) > 0 && (at < 0 || random.IntN(4) == 0) {
			done := random.IntN(len(working))
			l.leave(working[done])
			working = slices.Delete(working, done, done+1)
			continue
		}
		machine := queue[at]
		queue = slices.Delete(queue, at, at+1)
		switch {
		case !left[machine] || random.IntN(10) == 0:
			delete(left, machine)
			l.leave(machine)
		case l.enter(machine[:1], machine, random.IntN(5) == 0):
			delete(left, machine)
			working = append(working, machine)
		default:
			l.leave(machine)
			if random.IntN(5) == 0 {
				push(machine)
			}
		}
		others := slices.DeleteFunc(slices.Clone(working), func(other string) bool { return other[0] == machine[0] })
		if len(working)-len(others) > laneWidth || len(working) >= workers {
			t.Fatalf("%d machines are working, %d of one account", len(working), len(working)-len(others))
		}
	}
	if len(left)+len(l.tickets)+len(l.accounts) > 0 || l.busy() {
		t.Errorf("%d machines were never woken; %d tickets and %d lanes remain", len(left), len(l.tickets), len(l.accounts))
	}
}
