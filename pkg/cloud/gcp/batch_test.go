package gcp

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func (f *fixture) createMany(n int, format, userData string) (refs []cloud.Ref) {
	for i := range n {
		refs = append(refs, f.create(fmt.Sprintf(format, i), f.ref.Spec, userData))
	}
	return refs
}

// readBatch checks that each ref is reported once, with its own VM, and counts the results by their kind.
func (f *fixture) readBatch(refs []cloud.Ref) map[cloud.Kind]int {
	f.t.Helper()
	var mu sync.Mutex
	kinds, reports := map[cloud.Kind]int{}, make([]int, len(refs))
	f.client.ReadBatch(f.t.Context(), refs, func(i int, found cloud.Instance, err error) {
		mu.Lock()
		defer mu.Unlock()
		kinds[cloud.KindOf(err)]++
		reports[i]++
		if err == nil && string(found.VM().Slots[0].Value) != f.Metadata(refs[i].Machine)[string(StartupScript)] {
			f.t.Errorf("%s was read with another's userdata", refs[i].Machine)
		}
	})
	if slices.Min(reports) != 1 || slices.Max(reports) != 1 {
		f.t.Errorf("the refs were reported %v times", reports)
	}
	return kinds
}

func TestReadBatchCalls(t *testing.T) {
	for name, tc := range map[string]struct {
		size        int
		format      string
		fault       sim.Failure
		want        cloud.Kind
		lists, gets int
	}{
		"a few are got":                           {9, "web-%d", "", "", 0, 9},
		"many are listed":                         {100, "web-%d", "", "", 1, 0},
		"long names take several lists":           {40, "w%d-" + strings.Repeat("x", 58), "", "", 3, 0},
		"a role that may not list gets each":      {10, "web-%d", sim.Deny, "", 1, 10},
		"a filter that is refused does no harm":   {10, "web-%d", sim.Refuse, "", 1, 10},
		"a failed list is not repeated":           {10, "web-%d", sim.ServerError, cloud.Transient, 1, 0},
		"a throttled list is not followed by get": {10, "web-%d", sim.Throttle, cloud.Throttled, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, gcpsim.Options{})
			f.failNext("instances.list", sim.Fault{Fail: tc.fault})
			kinds := f.readBatch(f.createMany(tc.size, tc.format, payload))
			if kinds[tc.want] != tc.size || f.count("instances.list") != tc.lists || f.count("instances.get") != tc.gets {
				t.Errorf("got %v from %v", kinds, f.ops())
			}
		})
	}
}

func TestReadBatchListsOnlyItsVMsAndGetsThoseLeftOut(t *testing.T) {
	f := newFixture(t, gcpsim.Options{MaxPage: 10})
	refs := f.createMany(40, "web-%d", payload)[:11] // web-1 is a prefix of ten others
	f.Delete(refs[0].Machine)
	kinds := f.readBatch(append(refs, refs[1], cloud.Ref{}))
	if kinds[""] != 11 || kinds[cloud.NotFound] != 1 || kinds[cloud.InvalidClass] != 1 || f.count("instances.list") != 1 || f.count("instances.get") != 1 {
		t.Errorf("got %v from %v", kinds, f.ops())
	}
}

func TestReadBatchListsAgainAnHourAfterARefusal(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	refs := f.createMany(10, "web-%d", payload)
	allow := f.Deny("compute.instances.list")
	f.readBatch(refs)
	allow()
	f.readBatch(refs)
	f.client.listRefusedAt.Add(-int64(listAgainAfter/time.Second) - 1)
	if f.readBatch(refs); f.count("instances.list") != 2 || f.count("instances.get") != 20 {
		t.Errorf("called %v", f.ops())
	}
}

func TestReadBatchHandsOverInParallel(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	var arrived sync.WaitGroup
	arrived.Add(cloud.Parallelism)
	done := make(chan struct{})
	refs := f.createMany(cloud.Parallelism, "web-%d", payload)
	go func() {
		defer close(done)
		f.client.ReadBatch(t.Context(), refs, func(int, cloud.Instance, error) { arrived.Done(); arrived.Wait() })
	}()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatal("one VM's work held up the others")
	}
}

// meter notes the most bytes that were read of one reply.
type meter struct {
	http.RoundTripper
	most atomic.Int64
}

func (m *meter) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := m.RoundTripper.RoundTrip(request)
	if err == nil {
		reply.Body = &meteredBody{ReadCloser: reply.Body, most: &m.most}
	}
	return reply, err
}

type meteredBody struct {
	io.ReadCloser
	read int64
	most *atomic.Int64
}

func (b *meteredBody) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	b.read += int64(n)
	b.most.Store(max(b.most.Load(), b.read))
	return n, err
}

func TestListsOfTheLargestPayloadsAreBoundedInBytes(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	replies := &meter{RoundTripper: f.caller.HTTP.Transport}
	f.caller.HTTP.Transport = replies
	f.client = f.connect(f.Credentials())
	refs := f.createMany(20, "web-%d", strings.Repeat("#", 256<<10))

	f.readBatch(refs)
	learning := f.count("instances.list")
	if kinds := f.readBatch(refs); kinds[""] != len(refs) || f.count("instances.list")-learning != 2 || f.count("instances.get") != 0 {
		t.Errorf("got %v from %v", kinds, f.ops())
	}
	if most := replies.most.Load(); most > maxReply+1 {
		t.Errorf("a reply of %d bytes was read", most)
	}
}
