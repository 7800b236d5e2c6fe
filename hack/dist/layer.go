package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// baseLayer holds Mozilla's CA roots and Go's time zones. Neither comes from
// the build host's system, whose trust store may hold a company's own CA.
func baseLayer() (v1.Layer, error) {
	files, err := timeZones()
	if err != nil {
		return nil, fmt.Errorf("read Go's time zones: %w", err)
	}
	var roots []byte
	for root := range bundle.Roots() {
		// A PEM file cannot express that a root is partly distrusted.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	files["etc/ssl/certs/ca-certificates.crt"] = roots
	return layerOf(files, 0o644)
}

func timeZones() (map[string][]byte, error) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	zones, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(goroot)), "lib", "time", "zoneinfo.zip"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = zones.Close() }()
	files := map[string][]byte{}
	for _, zone := range zones.File {
		if files["usr/share/zoneinfo/"+zone.Name], err = fs.ReadFile(zones, zone.Name); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// layerOf packs files in order, owned by root and with no time, so that the same files give the same digest.
func layerOf(files map[string][]byte, mode int64) (v1.Layer, error) {
	headers := map[string]*tar.Header{}
	for name, content := range files {
		headers[name] = &tar.Header{Name: name, Mode: mode, Size: int64(len(content))}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}
		}
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := archive.WriteHeader(headers[name]); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
