// Package gitops waits on objects as deployment tools do, with those tools' own code.
package gitops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/cli-utils/pkg/object"
	"github.com/fluxcd/pkg/ssa"
	lua "github.com/yuin/gopher-lua"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const interval = 100 * time.Millisecond

// Flux waits as Flux's kustomize-controller does.
func Flux(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
	manager := ssa.NewResourceManager(c, polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{}), ssa.Owner{})
	set := object.ObjMetadataSet{object.UnstructuredToObjMetadata(obj)}
	return manager.WaitForSetWithContext(ctx, set, ssa.WaitOptions{Interval: interval, Timeout: time.Hour, FailFast: true})
}

// Kstatus waits until the object is Current or Failed.
func Kstatus(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
	return poll(ctx, c, obj, func(now *unstructured.Unstructured) (bool, error) {
		result, err := status.Compute(now)
		if err != nil {
			return false, err
		}
		if result.Status == status.FailedStatus {
			return false, fmt.Errorf("%s: %s", result.Status, result.Message)
		}
		return result.Status == status.CurrentStatus, nil
	})
}

// ArgoCD waits as a sync wave does, with the health check that the data of argocd-cm has for the object's kind.
func ArgoCD(ctx context.Context, c client.Client, obj *unstructured.Unstructured, settings map[string]string) error {
	script := settings["resource.customizations.health."+obj.GroupVersionKind().Group+"_"+obj.GetKind()]
	return poll(ctx, c, obj, func(now *unstructured.Unstructured) (bool, error) {
		health, message, err := runHealthCheck(script, now)
		if err != nil || health == "Progressing" || health == "Healthy" {
			return health == "Healthy", err
		}
		return false, fmt.Errorf("%s: %s", health, message)
	})
}

func poll(ctx context.Context, c client.Client, obj *unstructured.Unstructured, judge func(*unstructured.Unstructured) (bool, error)) error {
	return wait.PollUntilContextCancel(ctx, interval, true, func(ctx context.Context) (bool, error) {
		now := obj.DeepCopy()
		if err := c.Get(ctx, client.ObjectKeyFromObject(obj), now); err != nil {
			return false, err
		}
		return judge(now)
	})
}

// runHealthCheck gives the script only the base and table libraries. Argo CD adds no more than package and a part of
// os; above all, it withholds string.
func runHealthCheck(script string, obj *unstructured.Unstructured) (health, message string, err error) {
	vm := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer vm.Close()
	lua.OpenBase(vm)
	lua.OpenTable(vm)
	vm.SetTop(0)
	vm.SetGlobal("obj", toLua(vm, obj.Object))
	if err := vm.DoString(script); err != nil {
		return "", "", err
	}
	result, ok := vm.Get(-1).(*lua.LTable)
	if !ok {
		return "", "", errors.New("the health check returned no table")
	}
	return lua.LVAsString(result.RawGetString("status")), lua.LVAsString(result.RawGetString("message")), nil
}

func toLua(vm *lua.LState, value any) lua.LValue {
	table := vm.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case float64:
		return lua.LNumber(value)
	case []any:
		for _, item := range value {
			table.Append(toLua(vm, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, toLua(vm, item))
		}
	default:
		return lua.LNil
	}
	return table
}
