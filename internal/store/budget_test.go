package store

import (
	"reflect"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/binding"
)

func TestAReplicaOfFormat1GrantsNothingThatNeedsConsent(t *testing.T) {
	for _, c := range []struct {
		limits binding.Limits
		want   binding.Fit
	}{
		{nil, binding.Inside},
		{binding.Limits{}, binding.Outside},
		{binding.Limits{{Type: "write"}}, binding.Inside},
		{binding.Limits{{Type: "write", Ask: true}, {Type: "write"}}, binding.Outside},
	} {
		budget := Budget{c.limits, map[int]int{0: 1}}
		text, err := json.Marshal(budget)
		if err != nil {
			t.Fatal(err)
		}
		var now Budget
		if err := json.Unmarshal(text, &now); err != nil || !reflect.DeepEqual(now, budget) {
			t.Errorf("%s is read as %+v, %v", text, now, err)
		}
		var old struct {
			Limits binding.Limits `json:"limits"`
		}
		err = json.Unmarshal(text, &old)
		if _, fit := old.Limits.Match(binding.Call{Type: "write"}, nil); err != nil || fit != c.want {
			t.Errorf("format 1 reads %s as %+v, %v", text, old, err)
		}
	}
}
