package audit

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// errand is a machine with the way to its VM.
type errand struct {
	*Case
	connection *provider.Connection
}

// readVMs reads the accounts side by side, and lets go of each payload once it is described.
func (a *auditor) readVMs(ctx context.Context) {
	batches := a.batches(ctx)
	var (
		mu          sync.Mutex
		done, total int
	)
	for _, batch := range batches {
		total += len(batch)
	}
	cloud.Each(len(batches), func(b int) {
		batch := batches[b]
		refs := make([]cloud.Ref, len(batch))
		for i, e := range batch {
			refs[i] = provider.Ref(e.Input.Machine, e.connection.Class)
		}
		batch[0].connection.Client.ReadAll(ctx, refs, func(i int, instance cloud.Instance, err error) {
			if err == nil {
				err = a.observe(ctx, batch[i], instance)
			}
			if err != nil {
				batch[i].readFailed(err)
			}
			mu.Lock()
			defer mu.Unlock()
			if done++; a.Progress != nil {
				a.Progress(done, total)
			}
		})
	})
}

func (a *auditor) observe(ctx context.Context, e errand, instance cloud.Instance) error {
	vm := instance.VM()
	e.Input.VM = plan.Observe(vm, e.connection.Template, e.Input.Node)
	e.describe(vm, e.connection.Template)
	if !a.Thorough {
		return nil
	}
	return cloud.Patiently(ctx, func() error { return provider.Inquire(ctx, e.Input, instance) })
}

// batches groups the machines by cloud client, and marks those that have none.
func (a *auditor) batches(ctx context.Context) [][]errand {
	byClass, driverless := map[*view.Class][]*Case{}, map[*view.Class][]*Case{}
	for _, c := range a.Cases {
		switch m, class := c.Input.Machine, a.source.Class(c.Input.Machine); {
		case c.Input.Unusable.Reason == record.UnsupportedProvider:
			driverless[class] = append(driverless[class], c)
		case !c.Input.Unusable.IsZero():
			c.Row.Add(report.Detail{Finding: report.Unreadable, What: c.Input.Unusable.Message})
		case m.ProviderID == "":
			c.Row.Add(report.Detail{Finding: report.Unreadable, What: "the Machine has no provider ID yet"})
		default:
			byClass[class] = append(byClass[class], c)
		}
	}
	a.readClasses(ctx, driverless)
	classes := slices.Collect(maps.Keys(byClass))
	byClient := map[cloud.Client][]errand{}
	var mu sync.Mutex
	cloud.Each(len(classes), func(i int) {
		connection, err := a.source.Connect(ctx, classes[i])
		mu.Lock()
		defer mu.Unlock()
		for _, c := range byClass[classes[i]] {
			if err != nil {
				c.readFailed(err)
			} else {
				byClient[connection.Client] = append(byClient[connection.Client], errand{c, connection})
			}
		}
	})
	return slices.Collect(maps.Values(byClient))
}

// readClasses describes machines whose provider has no driver by their class's payload.
func (a *auditor) readClasses(ctx context.Context, byClass map[*view.Class][]*Case) {
	classes := slices.Collect(maps.Keys(byClass))
	cloud.Each(len(classes), func(i int) {
		template, err := a.source.Template(ctx, classes[i])
		for _, c := range byClass[classes[i]] {
			if err != nil {
				c.Row.Add(report.Detail{Finding: report.Unreadable, What: err.Error()})
			} else {
				c.describeClass(template)
			}
		}
	})
}

func (c *Case) readFailed(err error) {
	c.Input.ReadFailure, c.Input.VM = plan.Failure(err), nil
	c.Row.Add(report.Detail{Finding: report.Unreadable, What: err.Error()})
}
