// Package cluster connects to a cluster and caches its objects as views, in
// little memory: no whole object and no whole list is ever kept.
package cluster

import (
	"cmp"
	"fmt"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// PageSize bounds how many whole objects are in memory during a list.
const PageSize = 200

// Client holds uncached clients for one API server. Making it sends no request.
type Client struct {
	Config       *rest.Config
	Host         string
	Core         coreclient.CoreV1Interface
	Policy       policyclient.PolicyV1Interface
	Coordination coordinationclient.CoordinationV1Interface
	Metadata     metadata.Interface
	// MCM reaches MCM's resources, as JSON.
	MCM rest.Interface
	// ConfigMaps reaches ConfigMaps only, which spares it discovery.
	ConfigMaps client.Client
}

// Connect makes the clients.
func Connect(original *rest.Config) (*Client, error) {
	config := rest.CopyConfig(original)
	// The API server's own fairness rules do better than a fixed rate.
	config.QPS = -1
	// Unpacking costs more than the bytes that it saves inside a data centre.
	config.DisableCompression = true
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", config.Host, err)
	}

	custom := rest.CopyConfig(config)
	custom.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		GroupVersion:         &mcm.SchemeGroupVersion,
		NegotiatedSerializer: scheme.Codecs.WithoutConversion(),
	}
	custom.APIPath = "/apis"
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)

	c := &Client{Config: original, Host: config.Host}
	var errs [6]error
	c.Core, errs[0] = coreclient.NewForConfigAndClient(config, httpClient)
	c.Policy, errs[1] = policyclient.NewForConfigAndClient(config, httpClient)
	c.Coordination, errs[2] = coordinationclient.NewForConfigAndClient(config, httpClient)
	c.Metadata, errs[3] = metadata.NewForConfigAndClient(config, httpClient)
	c.MCM, errs[4] = rest.RESTClientForConfigAndClient(custom, httpClient)
	c.ConfigMaps, errs[5] = client.New(config, client.Options{HTTPClient: httpClient, Mapper: mapper})
	for _, err := range errs {
		if err != nil {
			return nil, fmt.Errorf("connect to %s: %w", config.Host, err)
		}
	}
	return c, nil
}

// Pages runs a consistent list, and hands over one page at a time.
func Pages[L metav1.ListInterface](options metav1.ListOptions, list func(metav1.ListOptions) (L, error), visit func(L)) error {
	// A list at a given version is served whole, whatever the limit.
	options.ResourceVersion, options.ResourceVersionMatch, options.Continue, options.Limit = "", "", "", cmp.Or(options.Limit, PageSize)
	for {
		page, err := list(options)
		if err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}
