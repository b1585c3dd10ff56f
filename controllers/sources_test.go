package controllers

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/controllers/shared"
	"sandbar.dev/sandbar/internal/resolve"
)

// replay is an API server that has no Secrets at version 7, and then these events.
type replay struct {
	metadata.ResourceInterface
	events          chan watch.Event
	listed, watched metav1.ListOptions
}

func (r *replay) List(_ context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	r.listed = options
	return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}, nil
}

func (r *replay) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	r.watched = options
	return watch.NewProxyWatcher(r.events), nil
}

type noObjects struct{ client.Reader }

func (noObjects) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
}

func TestTheWatchOfSourcesListsNothingAndMissesNothing(t *testing.T) {
	wakes := 0
	c := &Controllers{manager: &shared.Manager{Live: noObjects{}, WakeSandbox: func(types.NamespacedName, time.Duration) { wakes++ }}}
	used := resolve.References{{Object: resolve.Object{Kind: resolve.KindSecret, Name: "used"}}}
	if _, p := c.manager.Fingerprints(t.Context(), shared.Watcher{}, nil, used, false); p != nil {
		t.Fatal(p)
	}
	secret := func(name string) *metav1.PartialObjectMetadata {
		return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "8"}}
	}
	server := &replay{events: make(chan watch.Event, 4)}
	server.events <- watch.Event{Type: watch.Added, Object: secret("unused")}
	server.events <- watch.Event{Type: watch.Added, Object: secret("used")}
	server.events <- watch.Event{Type: watch.Deleted, Object: secret("used")}
	server.events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}
	if err := c.watchKind(t.Context(), server, "", resolve.KindSecret); err != nil || wakes != 3 {
		t.Errorf("got %d wakes and %v, want one each for the start, the creation and the deletion", wakes, err)
	}
	if server.listed.Limit != 1 || server.watched.ResourceVersion != "7" {
		t.Errorf("it listed with %+v, and watched with %+v", server.listed, server.watched)
	}
}
