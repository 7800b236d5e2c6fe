package userdata

import (
	"bytes"
	"net/url"
	"slices"
)

// blank is a placeholder that MCM fills in.
type blank struct {
	text  []byte
	count int
	// length is that of the value, and valid checks its form.
	length int
	valid  func([]byte) bool
}

// blankIn follows MCM, which fills in the URL-escaped form only where there is no plain one.
func blankIn(template []byte, placeholder string, valid func([]byte) bool) blank {
	text := []byte(placeholder)
	if !bytes.Contains(template, text) {
		text = []byte(url.QueryEscape(placeholder))
	}
	return blank{text: text, count: bytes.Count(template, text), length: len(text), valid: valid}
}

// FromTemplate reports whether the payload is a class Secret's userData with
// MCM's placeholders filled in. An empty template matches nothing.
func FromTemplate(payload, template []byte) bool {
	if len(template) == 0 {
		return false
	}
	token := blankIn(template, "<<BOOTSTRAP_TOKEN>>", isToken)
	name := blankIn(template, "<<MACHINE_NAME>>", isMachineName)
	// An MCM without a target cluster makes no token, and leaves that placeholder.
	for _, token.length = range []int{tokenLength, len(token.text)} {
		if name.count > 0 {
			growth := len(payload) - len(template) - token.count*(token.length-len(token.text))
			name.length = len(name.text) + growth/name.count
		}
		if fills(payload, template, token, name) {
			return true
		}
	}
	return false
}

// fills takes each blank's value from where it first stands in the payload, and compares the result.
func fills(payload, template []byte, blanks ...blank) bool {
	slices.SortFunc(blanks, func(a, b blank) int { return bytes.Index(template, a.text) - bytes.Index(template, b.text) })
	for _, b := range blanks {
		start := bytes.Index(template, b.text)
		if start < 0 {
			continue
		}
		if b.length < 1 || start+b.length > len(payload) {
			return false
		}
		value := payload[start : start+b.length]
		if !b.valid(value) && !bytes.Equal(value, b.text) {
			return false
		}
		template = bytes.ReplaceAll(template, b.text, value)
	}
	return bytes.Equal(payload, template)
}

func isMachineName(name []byte) bool {
	const maxLength = 253
	return len(name) <= maxLength && !slices.ContainsFunc(name, func(c byte) bool { return !isLowerOrDigit(c) && c != '-' && c != '.' })
}
