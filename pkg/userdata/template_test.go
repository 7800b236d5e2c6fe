package userdata

import (
	"strings"
	"testing"
)

func TestFromTemplate(t *testing.T) {
	const plain, escaped = "n=<<MACHINE_NAME>> t=<<BOOTSTRAP_TOKEN>> <<MACHINE_NAME>>-a", "%3C%3CBOOTSTRAP_TOKEN%3E%3E,%3C%3CMACHINE_NAME%3E%3E"
	for _, tc := range []struct {
		name, payload, template string
		want                    bool
	}{
		{"both placeholders", "n=m-1 t=" + token + " m-1-a", plain, true},
		{"escaped placeholders", token + ",m-1", escaped, true},
		{"no token without a target cluster", "n=m t=<<BOOTSTRAP_TOKEN>> m-a", plain, true},
		{"no name from an older MCM", token + ",%3C%3CMACHINE_NAME%3E%3E", escaped, true},
		{"no placeholders", "ls", "ls", true},
		{"other text", "n=m T=" + token + " m-a", plain, false},
		{"less in the middle", "n=m t=" + token + "-a", plain, false},
		{"a command in the name's place", token + ",m; reboot", escaped, false},
		{"something else in the token's place", strings.ToUpper(token) + ",m", escaped, false},
		{"more at the end", "ls\nreboot", "ls", false},
		{"an empty payload", "", plain, false},
		{"an empty template", "", "", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := FromTemplate([]byte(tc.payload), []byte(tc.template)); got != tc.want {
				t.Errorf("got %t", got)
			}
		})
	}
}

func FuzzFromTemplate(f *testing.F) {
	f.Add("a <<BOOTSTRAP_TOKEN>> b <<MACHINE_NAME>>", "other")
	f.Fuzz(func(t *testing.T, text, other string) {
		FromTemplate([]byte(other), []byte(text))
		template := text + "<<MACHINE_NAME>>" + other + "<<BOOTSTRAP_TOKEN>>"
		payload := strings.NewReplacer("<<MACHINE_NAME>>", "m-1", "<<BOOTSTRAP_TOKEN>>", token).Replace(template)
		if !FromTemplate([]byte(payload), []byte(template)) {
			t.Errorf("%q does not match its own template", payload)
		}
	})
}
