package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// cluster is one namespace of the cluster that kubectl's flags choose.
type cluster struct {
	config    *rest.Config
	namespace string
	codec     runtime.ParameterCodec
	sandboxes *gentype.ClientWithList[*v1alpha1.Sandbox, *v1alpha1.SandboxList]
}

func (p *plugin) cluster() (*cluster, error) {
	loader := p.flags.ToRawKubeConfigLoader()
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	config, err := p.flags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.WarningHandler = rest.NewWarningWriter(p.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	config.QPS, config.Burst = 50, 100 // for a wait on many Sandboxes

	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	ours := rest.CopyConfig(config)
	ours.APIPath, ours.GroupVersion = "/apis", &v1alpha1.GroupVersion
	ours.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(ours)
	if err != nil {
		return nil, err
	}
	codec := runtime.NewParameterCodec(scheme)
	return &cluster{config: config, namespace: namespace, codec: codec, sandboxes: gentype.NewClientWithList(
		sandboxKind.resource, client, codec, namespace,
		func() *v1alpha1.Sandbox { return &v1alpha1.Sandbox{} },
		func() *v1alpha1.SandboxList { return &v1alpha1.SandboxList{} },
	)}, nil
}

func (c *cluster) get(ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
	sandbox, err := c.sandboxes.Get(ctx, bareName(name), metav1.GetOptions{})
	if err != nil {
		return nil, c.explain(err)
	}
	return sandbox, nil
}

func (c *cluster) client(k *kind) *gentype.ClientWithList[object, runtime.Object] {
	return gentype.NewClientWithList(k.resource, c.sandboxes.GetClient(), c.codec, c.namespace, k.newItem, k.newList)
}

func (c *cluster) getObject(ctx context.Context, r ref) (object, error) {
	o, err := c.client(r.kind).Get(ctx, r.name, metav1.GetOptions{})
	if err != nil {
		return nil, c.explain(err)
	}
	return o, nil
}

// listing is the objects of a kind at one resource version.
type listing struct {
	items   []object
	version string
}

func (c *cluster) list(ctx context.Context, k *kind, selector string) (listing, error) {
	list, err := c.client(k).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return listing{}, c.explain(err)
	}
	listed := listing{version: list.(metav1.ListInterface).GetResourceVersion()}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		listed.items = append(listed.items, item.(object))
		return nil
	})
	return listed, err
}

// explain adds what the API server's "not found" leaves out.
func (c *cluster) explain(err error) error {
	switch {
	case !apierrors.IsNotFound(err):
		return err
	case apierrors.IsUnexpectedServerError(err):
		return fmt.Errorf("%w: is Sandbar installed in this cluster?", err)
	}
	return fmt.Errorf("%w in namespace %s", err, c.namespace)
}
