package sandbox

import (
	"os"
	"path/filepath"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// Disk returns the directory that stands for the node's root. It holds what Garden
// Linux keeps of its userdata: cloud-init's copies on AWS and Azure, and none on GCP.
func (m *Machine) Disk() string {
	if m.Pool.Cloud == m.env.Azure {
		return m.env.Azure.GuestRoot(m.Name)
	}
	root := filepath.Join(m.env.dir, "disks", m.Name)
	m.diskOnce.Do(func() {
		files := map[string]string{"var/lib/kubelet/config.yaml": "", "run/utmp": ""}
		if m.Pool.Cloud == m.env.AWS {
			instance := "var/lib/cloud/instances/i-0123/"
			files["var/lib/cloud/data/instance-id"] = "i-0123\n"
			files[instance+"datasource"] = "DataSourceEc2Local: DataSourceEc2Local\n"
			files[instance+"sem/consume_data"] = "1: 1.0\n"
			files[instance+"scripts/part-001"] = string(m.UserData)
		}
		for name, content := range files {
			utilruntime.Must(WriteFile(root, name, content))
		}
	})
	return root
}

// Copies returns the files on the node's disk that hold its userdata, raw or in base64.
func (m *Machine) Copies() []string { return azuresim.Copies(m.Disk(), []byte(UserDataMarker)) }

// WriteFile writes a file below root, with the folders that it needs.
func WriteFile(root, name, content string) error {
	path := filepath.Join(root, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}
