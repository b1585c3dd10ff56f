// Package schema checks Sandbar's objects without a cluster, with the CRDs and the code that an API server uses.
package schema

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	metavalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/config/crd"
)

// Validate returns everything that an API server would hold against creating the object, one problem a line, with
// unknown fields among them. It does not change the object.
func Validate(ctx context.Context, object *unstructured.Unstructured) error {
	kinds, err := loadKinds()
	if err != nil {
		return err
	}
	if want := v1alpha1.GroupVersion.String(); object.GetAPIVersion() != want {
		return fmt.Errorf("apiVersion: %q is not %s", object.GetAPIVersion(), want)
	}
	kind, known := kinds[object.GetKind()]
	if !known {
		return fmt.Errorf("kind: %q is not one of %s", object.GetKind(), strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
	}
	return kind.validate(ctx, object.DeepCopy())
}

type kind struct {
	structure *structural.Structural
	openAPI   validation.SchemaValidator
	// rules compiles on first use, which is most of the cost of a run.
	rules func() *cel.Validator
}

func (k kind) validate(ctx context.Context, object *unstructured.Unstructured) error {
	content := object.Object
	delete(content, "status") // creation ignores it
	meta, _, unknown, err := objectmeta.GetObjectMetaWithOptions(content, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return fmt.Errorf("metadata: %w", err)
	}
	if meta == nil {
		return errors.New("metadata.name: Required value")
	}
	if meta.Name == "" && meta.GenerateName != "" {
		meta.Name = fmt.Sprintf("%.58sxxxxx", meta.GenerateName)
		object.SetName(meta.Name)
	}
	unknown = append(unknown, pruning.PruneWithOptions(content, k.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})...)
	defaulting.PruneNonNullableNullsWithoutDefaults(content, k.structure)
	defaulting.Default(content, k.structure)

	invalid := metavalidation.ValidateObjectMeta(meta, meta.Namespace != "", metavalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	invalid = append(invalid, validation.ValidateCustomResource(nil, content, k.openAPI)...)
	invalid = append(invalid, listtype.ValidateListSetsAndMaps(nil, k.structure, content)...)
	if !slices.ContainsFunc(invalid, breaksRules) {
		broken, _ := k.rules().Validate(ctx, nil, k.structure, content, nil, celconfig.RuntimeCELCostBudget)
		invalid = append(invalid, broken...)
	}

	var problems []string
	for _, problem := range invalid {
		problems = append(problems, strings.TrimPrefix(problem.Error(), "<nil>: Invalid value: "))
	}
	slices.Sort(problems)
	for _, path := range slices.Backward(unknown) { // first, since a misspelt field often explains the rest
		problems = slices.Insert(problems, 0, fmt.Sprintf("unknown field %q", path))
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "\n"))
}

// breaksRules reports the errors after which an API server skips the CEL rules, which rely on types and bounds.
func breaksRules(problem *field.Error) bool {
	return slices.Contains([]field.ErrorType{
		field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid,
	}, problem.Type)
}

var loadKinds = sync.OnceValues(func() (map[string]kind, error) {
	files, err := fs.Glob(crd.FS, v1alpha1.GroupVersion.Group+"_*.yaml")
	if err != nil {
		return nil, err
	}
	kinds := map[string]kind{}
	for _, file := range files {
		name, kind, err := loadKind(file)
		if err != nil {
			return nil, fmt.Errorf("load the built-in CRD %s: %w", file, err)
		}
		kinds[name] = kind
	}
	return kinds, nil
})

func loadKind(file string) (name string, k kind, err error) {
	text, err := fs.ReadFile(crd.FS, file)
	if err != nil {
		return "", k, err
	}
	var definition apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(text, &definition); err != nil {
		return "", k, err
	}
	var properties apiextensions.JSONSchemaProps
	external := definition.Spec.Versions[0].Schema.OpenAPIV3Schema
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external, &properties, nil); err != nil {
		return "", k, err
	}
	structure, err := structural.NewStructural(&properties)
	if err != nil {
		return "", k, err
	}
	k.structure = structure
	k.rules = sync.OnceValue(func() *cel.Validator { return cel.NewValidator(structure, true, celconfig.PerCallLimit) })
	k.openAPI, _, err = validation.NewSchemaValidator(&properties)
	return definition.Spec.Names.Kind, k, err
}
