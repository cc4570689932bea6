package main

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"podip-observer/api/client"
)

func TestOnlyTheEmptySelectorMatchesUnknownLabels(t *testing.T) {
	unknown := &client.Record{}
	web := &client.Record{MetadataKnown: true, Labels: map[string]string{"app": "web"}}
	for _, test := range []struct {
		selector string
		pod      *client.Record
		want     bool
	}{
		{"", unknown, true},
		{"tier!=test", unknown, false},
		{"tier!=test", web, true},
		{"app=web", web, true},
		{"app=db", web, false},
	} {
		selector, err := labels.Parse(test.selector)
		if err != nil {
			t.Fatal(err)
		}
		if got := matches(selector, test.pod); got != test.want {
			t.Errorf("%q against {%v}: got %v", test.selector, test.pod, got)
		}
	}
}
