// Package userdata says what a payload is and what it holds. It is pure, and
// nothing that it returns quotes a secret.
package userdata

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// The limits of Inspect. A payload past one is reported as unreadable.
const (
	// MaxUnpacked bounds a payload and everything decoded from it, together, in bytes.
	MaxUnpacked = 2 << 20
	// MaxDocument bounds one YAML or JSON document, whose tree takes far more memory than its text.
	MaxDocument = 256 << 10
	// MaxDepth bounds how many encodings and containers may lie within one another.
	MaxDepth = 8
	// MaxPerKind bounds how many findings of one kind are listed.
	MaxPerKind = 20
)

// Kind is a sort of finding.
type Kind string

// The kinds of finding.
const (
	RerunsAtBoot    Kind = "RerunsAtBoot"
	BootstrapToken  Kind = "BootstrapToken"
	PrivateKey      Kind = "PrivateKey"
	CloudCredential Kind = "CloudCredential"
)

// Finding is one thing that a payload holds or does.
type Finding struct {
	Kind Kind
	// What names the thing, such as "RSA private key".
	What string
	// Place is a file that the payload writes, a part or a line. It is empty for the whole payload.
	Place string
}

// Token is a bootstrap token without its secret. The ID alone does not name
// one, since MCM derives it from three letters of the Machine's name.
type Token struct {
	ID           string
	SecretDigest string
}

// Report describes a payload.
type Report struct {
	Format   Format
	Size     int
	Digest   string
	Findings []Finding
	Tokens   []Token
	// MayRerun is set if a rerun at boot depends on an unknown OS image, or on something that the payload only refers to.
	MayRerun bool
	// Err is set if some of the payload could not be read. Findings then covers the rest.
	Err error
}

// Has reports whether there is a finding of the kind.
func (r Report) Has(kind Kind) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Kind == kind })
}

// Risky reports whether the payload reruns at boot or holds a private key or
// cloud credential, or whether one of those cannot be ruled out.
func (r Report) Risky() bool {
	return r.Has(RerunsAtBoot) || r.Has(PrivateKey) || r.Has(CloudCredential) || r.MayRerun || r.Err != nil
}

// Digest returns "sha256:" and the payload's hash in hex.
func Digest(payload []byte) string {
	sum := sha256.Sum256(payload)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// Inspect reads a payload as the guest would.
func Inspect(payload []byte, guest Guest) Report {
	s := scan(payload, guest)
	s.Size, s.Digest = len(payload), Digest(payload)
	s.MayRerun = s.MayRerun && !s.Has(RerunsAtBoot)
	return s.Report
}
