// Command dist packs built binaries and the Helm charts into a release, with no container engine.
//
//	dist -version 1.2.3 -out dist BINARY...
//
// Each binary's own build information gives its name and platform.
package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/Masterminds/semver/v3"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
)

// binary is one command, built for one platform.
type binary struct {
	name     string
	platform v1.Platform
	content  []byte
}

func main() {
	version := flag.String("version", "", "the release's version, as in 1.2.3")
	out := flag.String("out", "dist", "folder to write, which must not exist")
	charts := flag.String("charts", "charts", "folder with the Helm charts")
	flag.Parse()
	if err := run(*version, *out, *charts, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(version, out, charts string, files []string) error {
	// Charts need a semantic version, and an image's tag cannot hold a plus.
	if v, err := semver.StrictNewVersion(version); err != nil || v.Metadata() != "" {
		return fmt.Errorf("version %q is not of the form 1.2.3 or 1.2.3-rc.1", version)
	}
	if len(files) == 0 {
		return errors.New("name at least one built binary")
	}
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	images := map[string][]binary{}
	for _, file := range files {
		b, err := readBinary(file)
		if err != nil {
			return err
		}
		name := strings.Join([]string{b.name, version, b.platform.OS, b.platform.Architecture}, "_")
		if err := os.WriteFile(filepath.Join(out, name), b.content, 0o755); err != nil {
			return err
		}
		if b.platform.OS == "linux" {
			images[b.name] = append(images[b.name], b)
		}
	}
	for name, binaries := range images {
		if err := writeImage(filepath.Join(out, name+"_"+version+".oci.tar"), version, binaries); err != nil {
			return fmt.Errorf("image %s: %w", name, err)
		}
	}
	if err := writeCharts(charts, out, version); err != nil {
		return err
	}
	return writeChecksums(out)
}

func readBinary(file string) (binary, error) {
	info, err := buildinfo.ReadFile(file)
	if err != nil {
		return binary{}, err
	}
	b := binary{name: path.Base(info.Path)}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "GOOS":
			b.platform.OS = setting.Value
		case "GOARCH":
			b.platform.Architecture = setting.Value
		}
	}
	b.content, err = os.ReadFile(file)
	return b, err
}

// writeCharts packages each chart. Its appVersion is its images' default tag.
func writeCharts(charts, out, version string) error {
	files, err := filepath.Glob(filepath.Join(charts, "*", chartutil.ChartfileName))
	if err != nil || len(files) == 0 {
		return errors.Join(err, fmt.Errorf("%s holds no chart", charts))
	}
	for _, file := range files {
		chart, err := loader.LoadDir(filepath.Dir(file))
		if err != nil {
			return err
		}
		chart.Metadata.Version, chart.Metadata.AppVersion = version, version
		if _, err := chartutil.Save(chart, out); err != nil {
			return err
		}
	}
	return nil
}

// writeChecksums lists every file in the format that `sha256sum --check` reads.
func writeChecksums(out string) error {
	entries, err := os.ReadDir(out)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(out, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), entry.Name())
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}
