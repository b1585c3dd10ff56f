package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
)

// few is how many objects of a kind are still read, watched and shown one by one.
const few = 10

// selection is the objects that a command line chooses: by name, by label, or all of the namespace.
type selection struct {
	names    []ref
	selector string
	all      bool
}

// addTo gives a verb the flags, and has its arguments read into the selection.
func (s *selection) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.selector, "selector", "l", "", "choose by label, with a `SELECTOR` such as app=web")
	cmd.Flags().BoolVar(&s.all, "all", false, "choose everything in the namespace")
	cmd.MarkFlagsMutuallyExclusive("selector", "all")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := s.parse(args); err != nil {
			return misuse(cmd, err)
		}
		return nil
	}
}

func (s *selection) parse(args []string) error {
	switch {
	case s.byName() && len(args) == 0:
		return errors.New("an argument is missing")
	case !s.byName() && len(args) > 0:
		return errors.New("names cannot be combined with --selector or --all")
	}
	for _, arg := range args {
		r, err := parseRef(arg)
		if err != nil {
			return err
		}
		s.names = append(s.names, r)
	}
	if _, err := labels.Parse(s.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

func (s selection) byName() bool { return s.selector == "" && !s.all }

// choose reads the objects of a selection. There is at least one, or else an error.
func (p *plugin) choose(ctx context.Context, c *cluster, s selection) ([]object, error) {
	if s.byName() {
		return c.getNamed(ctx, s.names)
	}
	var objects []object
	for _, k := range kinds {
		listed, err := c.list(ctx, k, s.selector)
		if apierrors.IsForbidden(err) && k != sandboxKind {
			p.warn("%s are left out, because you may not list them in namespace %s", k.resource, c.namespace)
		} else if err != nil {
			return nil, err
		}
		objects = append(objects, listed.items...)
	}
	objects = slices.DeleteFunc(objects, func(o object) bool { return o.GetDeletionTimestamp() != nil })
	switch {
	case len(objects) > 0:
		return objects, nil
	case s.all:
		return nil, fmt.Errorf("found no Sandbox, template or pool in namespace %s", c.namespace)
	}
	return nil, fmt.Errorf("no Sandbox, template or pool in namespace %s matches %q", c.namespace, s.selector)
}

// getNamed reads many objects of a kind with one list, where that is allowed.
func (c *cluster) getNamed(ctx context.Context, names []ref) (objects []object, err error) {
	count, known := map[*kind]int{}, map[ref]object{}
	for _, r := range names {
		count[r.kind]++
	}
	for _, k := range kinds {
		if count[k] > few {
			listed, _ := c.list(ctx, k, "") // what this misses is asked for by name, which gives the better error
			for _, o := range listed.items {
				known[refTo(o)] = o
			}
		}
	}
	for _, r := range names {
		o, failure := known[r], error(nil)
		if o == nil {
			o, failure = c.getObject(ctx, r)
		}
		objects, err = append(objects, o), errors.Join(err, failure)
	}
	return objects, err
}
