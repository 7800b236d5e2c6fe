//go:build !linux

package wipe

import (
	"context"
	"errors"
)

// Run needs Linux.
func Run(context.Context, string) (Verdict, error) { return NoShell, errors.ErrUnsupported }
