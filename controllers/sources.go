package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
)

const rewatchInterval = 2 * time.Second

// watchSources hears of changes to ConfigMaps and Secrets. An informer would list and keep them all, so this asks only
// for the metadata of what changes from now on, and keeps none of it.
func (c *Controllers) watchSources(mgr manager.Manager, namespaces []string) error {
	client, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		var watches wait.Group
		for _, namespace := range namespaces {
			for kind, resource := range map[string]string{resolve.KindConfigMap: "configmaps", resolve.KindSecret: "secrets"} {
				objects := client.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace)
				watches.Start(func() {
					wait.UntilWithContext(ctx, func(ctx context.Context) {
						if err := c.watchKind(ctx, objects, namespace, kind); err != nil && ctx.Err() == nil {
							log.FromContext(ctx).Error(err, "edits of sources go unseen until their watch is restored", "kind", kind)
						}
					}, rewatchInterval)
				})
			}
		}
		watches.Wait()
		return nil
	}))
}

// watchKind returns when the watch cannot be resumed where it ended.
func (c *Controllers) watchKind(ctx context.Context, objects metadata.ResourceInterface, namespace, kind string) error {
	now, err := objects.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if kind == resolve.KindSecret { // our own are in the cache
				options.LabelSelector = "!" + v1alpha1.LabelMachine
			}
			return objects.Watch(ctx, options)
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	c.manager.SourcesMissed(namespace, kind)
	for event := range watcher.ResultChan() {
		if object, changed := event.Object.(*metav1.PartialObjectMetadata); changed {
			c.SourceChanged(kind, object, event.Type == watch.Deleted)
		} else if err := apierrors.FromObject(event.Object); !apierrors.IsResourceExpired(err) {
			return err
		}
	}
	return nil
}
