package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/aws"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/azure"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/gcp"
)

// Cluster is the cluster whose tag the VM must carry. It is fixed, so that a
// slip of the operator's cannot reach a real node.
const Cluster = "throwaway"

// Run checks the one VM that the command line names, and prints a line for each check.
func Run(ctx context.Context, caller *cloud.Caller, args []string, out io.Writer) error {
	s := &subject{}
	flags := flag.NewFlagSet("test-live", flag.ContinueOnError)
	flags.SetOutput(out)
	flags.StringVar(&s.ref.Machine, "vm", "", "the `name` of the throwaway VM")
	flags.StringVar(&s.ref.ProviderID, "provider-id", "", "its `ID`: aws:///REGION/INSTANCE-ID, gce:///PROJECT/ZONE/NAME or azure:///LOCATION/NAME")
	flags.DurationVar(&s.poll, "poll", 2*time.Second, "how often to look at the VM")
	flags.DurationVar(&s.patience, "timeout", 10*time.Minute, "how long to wait for each change")
	var (
		credentials    = flags.String("credentials", "", "a `folder` with a file for each key of the class's Secret")
		group          = flags.String("azure-resource-group", "", "the VM's resource `group`")
		azureCloud     = flags.String("azure-cloud", "AzurePublic", "AzurePublic, AzureChina or AzureGovernment")
		awsEndpoint    = flags.String("aws-endpoint", "", "the base `URL` of EC2 and STS")
		gcpEndpoint    = flags.String("gcp-endpoint", "", "the base `URL` of Compute Engine")
		azureEndpoint  = flags.String("azure-endpoint", "", "the base `URL` of Resource Manager")
		azureAuthority = flags.String("azure-authority", "", "the base `URL` of Microsoft Entra ID")
	)
	if err := flags.Parse(args); err != nil {
		return err
	}
	s.ref.Machine, s.ref.ProviderID = strings.TrimSpace(s.ref.Machine), strings.TrimSpace(s.ref.ProviderID)
	switch {
	case s.ref.Machine == "":
		return errors.New("name the throwaway VM with VM=NAME (--vm); the checks rewrite its userdata, and on AWS stop it")
	case flags.NArg() > 0:
		return fmt.Errorf("%q is not a flag", flags.Arg(0))
	}

	absentName := "no-such-vm-" + Cluster
	absentID := absentName
	switch scheme, _, _ := strings.Cut(s.ref.ProviderID, ":"); scheme {
	case "aws":
		s.driver, absentID = aws.New(caller, *awsEndpoint), "i-00000000000000000"
		s.ref.Spec = fmt.Appendf(nil, `{"tags":{"kubernetes.io/cluster/%s":"1"}}`, Cluster)
	case "gce":
		s.driver = gcp.New(caller, *gcpEndpoint)
		s.ref.Spec = fmt.Appendf(nil, `{"tags":["kubernetes-io-cluster-%s"]}`, Cluster)
	case "azure":
		if *group == "" {
			return errors.New("give the VM's resource group with ARGS=--azure-resource-group=GROUP")
		}
		s.driver = azure.New(caller, *azureEndpoint, *azureAuthority)
		s.ref.Spec = fmt.Appendf(nil, `{"tags":{"kubernetes.io-cluster-%s":"1"},"resourceGroup":%q,"cloudConfiguration":{"name":%q}}`, Cluster, *group, *azureCloud)
	default:
		return errors.New("give PROVIDER_ID (--provider-id) as aws:///REGION/INSTANCE-ID, gce:///PROJECT/ZONE/NAME or azure:///LOCATION/NAME")
	}
	place, _ := path.Split(s.ref.ProviderID)
	s.absent = cloud.Ref{Machine: absentName, ProviderID: place + absentID, Spec: s.ref.Spec}

	var err error
	if s.secrets, err = readSecrets(*credentials); err != nil {
		return fmt.Errorf("CREDENTIALS (--credentials) must be a folder with a file for each key of the Secret: %w", err)
	}
	return s.run(ctx, out)
}

func readSecrets(folder string) (cloud.Secrets, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	secrets := cloud.Secrets{}
	for _, entry := range entries {
		if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if secrets[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name())); err != nil {
			return nil, err
		}
	}
	return secrets, nil
}
