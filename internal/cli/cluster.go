package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// retryInterval spaces the tries while the API server or a guest is away.
const retryInterval = time.Second

// cluster is one namespace of the cluster that kubectl's flags choose.
type cluster struct {
	config    *rest.Config
	namespace string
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
	return &cluster{config: config, namespace: namespace, sandboxes: gentype.NewClientWithList(
		"sandboxes", client, runtime.NewParameterCodec(scheme), namespace,
		func() *v1alpha1.Sandbox { return &v1alpha1.Sandbox{} },
		func() *v1alpha1.SandboxList { return &v1alpha1.SandboxList{} },
	)}, nil
}

// kindPrefix is what kubectl get -o name puts before a name, and its short forms.
var kindPrefix = regexp.MustCompile(`^(sbx|sandbox|sandboxes)(\.sandbar\.dev)?/`)

func bareName(arg string) string { return kindPrefix.ReplaceAllString(arg, "") }

func (c *cluster) get(ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
	sandbox, err := c.sandboxes.Get(ctx, bareName(name), metav1.GetOptions{})
	if err != nil {
		return nil, c.explain(err)
	}
	return sandbox, nil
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

// follow passes each new state of a Sandbox to see, until see returns true. It outlasts an API server's restart,
// and for someone who may get but not watch, it polls.
func (c *cluster) follow(ctx context.Context, sandbox *v1alpha1.Sandbox, see func(*v1alpha1.Sandbox) bool) error {
	name, uid := sandbox.Name, sandbox.UID
	gone := func(s *v1alpha1.Sandbox) bool { return s.UID != uid || s.DeletionTimestamp != nil }
	for !gone(sandbox) {
		if see(sandbox) || c.watch(ctx, sandbox, func(s *v1alpha1.Sandbox) bool { return !gone(s) && see(s) }) {
			return nil
		}
		var err error
		if sandbox, err = c.getAgain(ctx, name); apierrors.IsNotFound(err) {
			break
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("%s was deleted", name)
}

// watch reports whether see returned true before the watch ended, for whatever reason.
func (c *cluster) watch(ctx context.Context, sandbox *v1alpha1.Sandbox, see func(*v1alpha1.Sandbox) bool) bool {
	// Without a resource version, the first event is the newest state.
	watcher, err := c.sandboxes.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + sandbox.Name, TimeoutSeconds: ptr.To[int64](30)})
	if err != nil {
		return false
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		latest, ok := event.Object.(*v1alpha1.Sandbox)
		if !ok || event.Type == watch.Deleted || latest.DeletionTimestamp != nil {
			return false
		}
		if latest.Generation >= sandbox.Generation && see(latest) {
			return true
		}
	}
	return false
}

// getAgain pauses, then gets the Sandbox as soon as the API server gives an answer that will not change by itself.
func (c *cluster) getAgain(ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
	// An API server that is starting refuses everyone for a moment.
	for refusals := 0; ; {
		if err := sleep(ctx, retryInterval); err != nil {
			return nil, err
		}
		sandbox, err := c.get(ctx, name)
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
			if refusals++; refusals < 5 {
				continue
			}
			return nil, err
		}
		if err == nil || apierrors.IsNotFound(err) {
			return sandbox, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// completeNames completes the first arguments, up to most of them, with the namespace's Sandboxes.
func (p *plugin) completeNames(most int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if most != unlimited && len(args) >= most {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names := slices.DeleteFunc(p.names(cmd.Context(), prefix), func(name string) bool { return slices.Contains(args, name) })
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// names is for completion, where an error has no place to be shown.
func (p *plugin) names(ctx context.Context, prefix string) []string {
	c, err := p.cluster()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list, err := c.sandboxes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	var names []string
	for _, sandbox := range list.Items {
		if strings.HasPrefix(sandbox.Name, prefix) {
			names = append(names, sandbox.Name)
		}
	}
	return names
}
