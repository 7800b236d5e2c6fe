package userdata

import (
	"bytes"
	"iter"
	"regexp"
	"slices"
)

// signature describes one sort of secret.
type signature struct {
	kind Kind
	what string
	// hint is lower-case text that every match holds. It spares most payloads the pattern, which is far slower.
	hint    string
	pattern func() *regexp.Regexp
}

// assigned matches what stands between a setting's name and its value in a shell, JSON, YAML or INI.
const assigned = `\\?["']?(?:\s*[:=]\s*|[ \t]+)\\?["']?`

// keyNames are the sorts of private key that a finding names. Any other label is not quoted.
var keyNames = []string{"RSA", "EC", "DSA", "OpenSSH", "PGP", "encrypted"}

// describe names a match of the signature.
func (sig signature) describe(match []byte) string {
	for _, name := range keyNames {
		if sig.kind == PrivateKey && hasPrefixFold(match, "-----BEGIN "+name+" ") {
			return name + " " + sig.what
		}
	}
	return sig.what
}

var signatures = []signature{
	// A body must follow, so that a script which only searches for the heading does not count.
	{PrivateKey, "private key", "private key", lazy(`----[- ]BEGIN [\w -]{0,40}PRIVATE KEY(?: BLOCK)?[- ]----(?:-?[^-]){0,160}?[A-Za-z0-9+/]{40}`)},
	{CloudCredential, "AWS access key", "akia", lazy(`AKIA[A-Z0-9]{16}\b`)},
	{CloudCredential, "AWS temporary access key", "asia", lazy(`ASIA[A-Z0-9]{16}\b`)},
	{CloudCredential, "AWS secret access key", "secret", lazy(`(?i)secret_?access_?key` + assigned + `[a-z0-9+/]{40}`)},
	{CloudCredential, "GCP service account key", "private_key", lazy(`"private_key\\?"\s*:\s*\\?"-----BEGIN`)},
	{CloudCredential, "GCP refresh token", "refresh_token", lazy(`refresh_token` + assigned + `1//[\w-]{20}`)},
	{CloudCredential, "GCP access token", "ya29.", lazy(`ya29\.[\w.-]{40}`)},
	{CloudCredential, "GCP API key", "aiza", lazy(`(?:^|[^\w+/])AIza[\w-]{35}(?:[^\w+/-]|$)`)},
	{CloudCredential, "Azure client secret", "secret", lazy(`(?i)(?:aad|azure|arm)_?client_?secret` + assigned + `[\w~.+=-][\w~.+/=-]{15}`)},
	{CloudCredential, "Azure client secret", "q~", lazy(`[\w~.]{3}\dQ~[\w~.-]{31}`)},
	{CloudCredential, "Azure storage key", "accountkey=", lazy(`(?i)AccountKey=[a-z0-9+/]{86}==`)},
	{CloudCredential, "Azure shared access signature", "sig=", lazy(`[?&]sig=[A-Za-z0-9%+/]{43}`)},
}

func (s *scanner) secrets(data []byte, lines *layout) {
	for offset := range tokens(data) {
		s.add(BootstrapToken, "bootstrap token", lines.at(offset))
		id, secret, _ := bytes.Cut(data[offset:offset+tokenLength], []byte("."))
		s.addToken(Token{ID: string(id), SecretDigest: Digest(secret)})
	}
	for offset, sig := range matches(data) {
		s.add(sig.kind, sig.what, lines.at(offset))
	}
}

func (s *scanner) addToken(token Token) {
	if len(s.Tokens) < MaxPerKind && !slices.Contains(s.Tokens, token) {
		s.Tokens = append(s.Tokens, token)
	}
}

// matches yields the offset of the last byte of each match, which is on the secret's own line.
func matches(data []byte) iter.Seq2[int, signature] {
	return func(yield func(int, signature) bool) {
		lower := bytes.Clone(data)
		for i, c := range lower {
			if 'A' <= c && c <= 'Z' {
				lower[i] += 'a' - 'A'
			}
		}
		for _, sig := range signatures {
			if !bytes.Contains(lower, []byte(sig.hint)) {
				continue
			}
			for _, match := range sig.pattern().FindAllIndex(data, MaxPerKind) {
				named := sig
				named.what = sig.describe(data[match[0]:])
				if !yield(match[1]-1, named) {
					return
				}
			}
		}
	}
}

var tokenLike = lazy(`[a-z0-9]{6}\.[a-z0-9]{16}`)

// holdsSecret is stricter than a finding: a token counts even inside a longer word.
func holdsSecret(data []byte) bool {
	for range matches(data) {
		return true
	}
	return tokenLike().Match(data)
}

// A bootstrap token is an ID, a dot and a secret.
const (
	tokenIDLength = 6
	tokenLength   = tokenIDLength + 1 + 16
)

// tokens yields the offset of each bootstrap token that is no part of a longer word or host name.
func tokens(data []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for start := 0; start+tokenLength <= len(data); start++ {
			if data[start+tokenIDLength] != '.' || !tokenLike().Match(data[start:start+tokenLength]) {
				continue
			}
			before, after := data[:start], bytes.TrimPrefix(data[start+tokenLength:], []byte("."))
			begins := start == 0 || !isNameByte(before[start-1]) || bytes.HasSuffix(before, []byte(`\n`))
			if begins && (len(after) == 0 || !isNameByte(after[0])) && !yield(start) {
				return
			}
		}
	}
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

func isNameByte(c byte) bool { return isAlphanumeric(c) || c == '.' || c == '-' || c == '_' }
