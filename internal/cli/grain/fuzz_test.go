package grain

import (
	"os"
	"reflect"
	"testing"
)

func FuzzTranslate(f *testing.F) {
	whole, err := os.ReadFile("../testdata/grain.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(whole))
	for _, spec := range []string{"", "userdata_file: init.yaml", "cpus: -1", "bootstrap: {steps: [null, {}]}"} {
		f.Add("apiVersion: grain/v1\nkind: Sandbox\nspec: {" + spec + "}\n")
	}
	f.Fuzz(func(t *testing.T, text string) {
		sandbox, warnings, err := Translate(text, readFile)
		if err != nil {
			return
		}
		if sandbox.Kind != "Sandbox" {
			t.Errorf("it became a %q", sandbox.Kind)
		}
		if again, repeated, _ := Translate(text, readFile); !reflect.DeepEqual(again, sandbox) || !reflect.DeepEqual(repeated, warnings) {
			t.Errorf("two translations differ: %+v with %q, and %+v with %q", sandbox, warnings, again, repeated)
		}
	})
}
