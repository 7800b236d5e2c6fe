package userdata

import "testing"

func TestNeededAtBoot(t *testing.T) {
	valid := multipart("Content-Type: Text/X-VSMP; section=vsmp\n\nmem_topology=2")
	for _, tc := range []struct {
		name, payload string
		want          bool
	}{
		{"a plain script", guarded(provisioning), false},
		{"other MIME", gz(multipart("Content-Type: text/x-shellscript\n\nls")), false},
		{"a script that only names the type", "#!/bin/sh\n# no text/x-vsmp here", false},
		{"valid MIME", crlf(valid), true},
		{"Garden Linux's lax MIME", memoryOne, true},
		{"gzip", gz(valid), true},
		{"gzip cut short", gz(valid)[:len(gz(valid))-4], true},
		{"a wrong boundary", "Content-Type: multipart/mixed; boundary=x\n\n--y text/x-vsmp", true},
		{"a header after a script", "#!/bin/sh\n" + valid, true},
		{"text of no known format", "? text/x-vsmp", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := NeededAtBoot([]byte(tc.payload)); got != tc.want {
				t.Errorf("got %t", got)
			}
		})
	}
}

func TestNeededAtBootAllocatesNothingForAScript(t *testing.T) {
	payload := []byte(guarded(provisioning))
	if n := testing.AllocsPerRun(10, func() { NeededAtBoot(payload) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
