package install

import (
	"archive/tar"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

// TestReleaseDoesTheJob packs the test build. With DIST set, it checks that output of `make dist` instead.
func TestReleaseDoesTheJob(t *testing.T) {
	env := newEnv(t, clusters.Single())
	dist := os.Getenv("DIST")
	if dist == "" {
		dist = pack(env)
	}
	checkChecksums(env, dist)

	packagedChart := only(env, filepath.Join(dist, "userdata-scrubber-*.tgz"))
	version := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(packagedChart), "userdata-scrubber-"), ".tgz")
	only(env, filepath.Join(dist, "gardener-extension-userdata-scrubber-"+version+".tgz"))
	root, config := unpackImage(env, filepath.Join(dist, "userdata-scrubber_"+version+".oci.tar"))
	if config.User != "65532:65532" {
		t.Errorf("the image runs as %q", config.User)
	}
	roots, err := os.ReadFile(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt"))
	env.Must(err)
	if !x509.NewCertPool().AppendCertsFromPEM(roots) || strings.Count(string(roots), "BEGIN CERTIFICATE") < 50 {
		t.Error("the image lacks the CA roots")
	}
	zone, err := os.ReadFile(filepath.Join(root, "usr/share/zoneinfo/Europe/Berlin"))
	env.Must(err)
	_, err = time.LoadLocationFromTZData("Europe/Berlin", zone)
	env.Must(err)

	helm := deploytest.StartHelm(env, env.Control, "install", release, packagedChart, quick)
	deploytest.StartHook(env, helm, resumeHook).Finish()
	deploytest.Succeed(env, helm)
	pod := deploytest.Deployment(env, env.Namespace, release).Spec.Template
	if image := pod.Spec.Containers[0].Image; image != "userdata-scrubber:"+version {
		t.Errorf("the chart of %s runs %s", version, image)
	}
	live := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1, Policy: enforce})
	restarted := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: enforce})
	command := deploytest.Command(env, env.Namespace, pod)
	command.Binary = filepath.Join(root, config.Entrypoint[0])
	env.Launch(command)
	deploytest.WaitForScrub(env, live, 0)
	deploytest.WaitForScrub(env, restarted, 1)
}

func pack(env *sandboxtest.Env) (dist string) {
	packer, packerErr := sandbox.Build("./hack/dist")
	binary, binaryErr := sandbox.Binary()
	env.Must(errors.Join(packerErr, binaryErr))
	dist = filepath.Join(env.T.TempDir(), "dist")
	if out, err := exec.Command(packer, "-version=1.2.3-rc.1", "-out="+dist, "-charts="+deploytest.Path(env, "charts"), binary).CombinedOutput(); err != nil {
		env.T.Fatalf("%v: %s", err, out)
	}
	return dist
}

func only(env *sandboxtest.Env, pattern string) string {
	env.T.Helper()
	files, err := filepath.Glob(pattern)
	if err != nil || len(files) != 1 {
		env.T.Fatalf("%s matches %v: %v", pattern, files, err)
	}
	return files[0]
}

func checkChecksums(env *sandboxtest.Env, dist string) {
	sums, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS"))
	env.Must(err)
	entries, err := os.ReadDir(dist)
	env.Must(err)
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dist, entry.Name()))
		env.Must(err)
		if entry.Name() != "SHA256SUMS" && !strings.Contains(string(sums), fmt.Sprintf("%x  %s\n", sha256.Sum256(content), entry.Name())) {
			env.T.Errorf("SHA256SUMS lacks the checksum of %s", entry.Name())
		}
	}
}

// unpackImage extracts this platform's image from an OCI archive.
func unpackImage(env *sandboxtest.Env, archive string) (root string, config v1.Config) {
	file, err := os.Open(archive)
	env.Must(err)
	top, err := layout.ImageIndexFromPath(untar(env, file))
	env.Must(err)
	tags, err := top.IndexManifest()
	env.Must(err)
	index, err := top.ImageIndex(tags.Manifests[0].Digest)
	env.Must(err)
	platforms, err := index.IndexManifest()
	env.Must(err)
	ours := slices.IndexFunc(platforms.Manifests, func(d v1.Descriptor) bool {
		return d.Platform.Equals(v1.Platform{OS: runtime.GOOS, Architecture: runtime.GOARCH})
	})
	if ours < 0 {
		env.T.Fatalf("%s has no image for this platform", archive)
	}
	image, err := index.Image(platforms.Manifests[ours].Digest)
	env.Must(err)
	configFile, err := image.ConfigFile()
	env.Must(err)
	return untar(env, mutate.Extract(image)), configFile.Config
}

func untar(env *sandboxtest.Env, stream io.ReadCloser) (dir string) {
	defer func() { env.Must(stream.Close()) }()
	dir = env.T.TempDir()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		env.Must(err)
		if header.Typeflag == tar.TypeReg {
			name := filepath.Join(dir, header.Name)
			content, err := io.ReadAll(archive)
			env.Must(errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, header.FileInfo().Mode())))
		}
	}
}
