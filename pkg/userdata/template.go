package userdata

import "strings"

// placeholders turns each of MCM's, plain or URL-escaped, into one mark.
var placeholders = strings.NewReplacer(
	"<<BOOTSTRAP_TOKEN>>", mark, "%3C%3CBOOTSTRAP_TOKEN%3E%3E", mark,
	"<<MACHINE_NAME>>", mark, "%3C%3CMACHINE_NAME%3E%3E", mark)

const mark = "<<>>"

// FromTemplate reports whether the payload is a class Secret's userData with a token or a name
// in the place of MCM's placeholders, or with some left as they are. An empty template matches nothing.
func FromTemplate(payload, template []byte) bool {
	pieces := strings.Split(placeholders.Replace(string(template)), mark)
	rest, found := strings.CutPrefix(placeholders.Replace(string(payload)), pieces[0])
	for i := 1; found && i < len(pieces); i++ {
		var value string
		if i < len(pieces)-1 {
			value, rest, found = strings.Cut(rest, pieces[i])
		} else {
			value, found = strings.CutSuffix(rest, pieces[i])
			rest = ""
		}
		found = found && strings.Trim(strings.ReplaceAll(value, mark, ""), "abcdefghijklmnopqrstuvwxyz0123456789-.") == ""
	}
	return found && rest == "" && len(template) > 0
}
