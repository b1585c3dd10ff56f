package simulation

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/controllers/shared"
)

// store holds objects by kind and name, for the API server or for a cache. It is a client.Reader. An object in it is
// never edited.
type store map[string]map[string]client.Object

func kindOf(object runtime.Object) string {
	kind := object.GetObjectKind().GroupVersionKind().Kind
	if kind == "" {
		kind = reflect.TypeOf(object).Elem().Name()
	}
	return strings.TrimSuffix(kind, "List")
}

func resourceOf(object runtime.Object) schema.GroupResource {
	return schema.GroupResource{Resource: strings.ToLower(kindOf(object))}
}

func clone[Object client.Object](object Object) Object { return object.DeepCopyObject().(Object) }

// get returns the stored object, or nil.
func get[Object any](s store, name string) *Object {
	object, _ := any(s[reflect.TypeFor[Object]().Name()][name]).(*Object)
	return object
}

func (s store) all(kind string) (objects []client.Object) {
	for _, name := range slices.Sorted(maps.Keys(s[kind])) {
		objects = append(objects, s[kind][name])
	}
	return objects
}

// set stores an object, or with nil removes one.
func (s store) set(kind, name string, object client.Object) {
	if s[kind] == nil {
		s[kind] = map[string]client.Object{}
	}
	if s[kind][name] = object; object == nil {
		delete(s[kind], name)
	}
}

func metadataOf(object client.Object) client.Object {
	if secret, whole := object.(*corev1.Secret); whole {
		return &metav1.PartialObjectMetadata{TypeMeta: shared.SecretMetadata().TypeMeta, ObjectMeta: secret.ObjectMeta}
	}
	return object
}

func copyInto(into, stored client.Object) error {
	if whole, ok := into.(*unstructured.Unstructured); ok {
		typed := clone(stored)
		typed.GetObjectKind().SetGroupVersionKind(whole.GroupVersionKind())
		text, _ := json.Marshal(typed)
		return whole.UnmarshalJSON(text)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(clone(stored)).Elem())
	return nil
}

func (s store) Get(_ context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	stored := s[kindOf(into)][key.Name]
	if stored == nil {
		return apierrors.NewNotFound(resourceOf(into), key.Name)
	}
	if _, onlyMetadata := into.(*metav1.PartialObjectMetadata); onlyMetadata {
		stored = metadataOf(stored)
	}
	if new(client.GetOptions).ApplyOptions(options).UnsafeDisableDeepCopy != nil {
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(stored).Elem())
		return nil
	}
	return copyInto(into, stored)
}

func (s store) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	wanted := new(client.ListOptions).ApplyOptions(options)
	_, onlyMetadata := list.(*metav1.PartialObjectMetadataList)
	var items []runtime.Object
	for _, object := range s.all(kindOf(list)) {
		if onlyMetadata {
			object = metadataOf(object)
		}
		if (wanted.LabelSelector == nil || wanted.LabelSelector.Matches(labels.Set(object.GetLabels()))) &&
			(wanted.FieldSelector == nil || hasFields(object, wanted.FieldSelector)) {
			items = append(items, clone(object))
		}
	}
	return meta.SetList(list, items)
}

var indexes = shared.Indexes()

func hasFields(object client.Object, selector fields.Selector) bool {
	return !slices.ContainsFunc(selector.Requirements(), func(r fields.Requirement) bool {
		return slices.Contains(valuesOf(object, r.Field), r.Value) == (r.Operator == selection.NotEquals)
	})
}

// valuesOf returns all under which an index, or the API server, lists an object.
func valuesOf(object client.Object, field string) []string {
	for _, index := range indexes {
		if index.Field == field && kindOf(index.Kind) == kindOf(object) {
			return index.Values(object)
		}
	}
	set := fields.Set{"metadata.name": object.GetName()}
	if event, is := object.(*corev1.Event); is {
		set["involvedObject.kind"], set["type"] = event.InvolvedObject.Kind, event.Type
	}
	return []string{set[field]}
}
