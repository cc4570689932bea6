package client

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"podip-observer/api/observerv1"
)

type event = observerv1.WatchEvent

func sandbox(name string, ips ...string) *Record {
	return &Record{SandboxId: "sandbox-" + name, Namespace: "default", Name: name, Ips: ips}
}

func upsert(name string, ips ...string) *event {
	return &event{Event: &observerv1.WatchEvent_Upsert{Upsert: sandbox(name, ips...)}}
}

func remove(name string, ips ...string) *event {
	return &event{Event: &observerv1.WatchEvent_Remove{Remove: sandbox(name, ips...)}}
}

func synced() *event {
	return &event{Event: &observerv1.WatchEvent_Synced{Synced: &observerv1.Synced{}}}
}

// names maps IPs to the names of their pods.
type names map[string]string

func namesIn(view View) names {
	found := names{}
	for ip, record := range view.All() {
		found[ip.String()] = record.GetName()
	}
	return found
}

func (x *index) after(events ...*event) View {
	for _, event := range events {
		x.apply(event)
	}
	return x.view()
}

func describe(changes []Change) []string {
	var lines []string
	for _, change := range changes {
		lines = append(lines, fmt.Sprintf("%s %s>%s", change.IP, change.Old.GetName(), change.New.GetName()))
	}
	return lines
}

func TestOwnership(t *testing.T) {
	for behaviour, test := range map[string]struct {
		events []*event
		want   names
	}{
		"a second family joins the first": {
			[]*event{upsert("a", "10.0.0.1"), upsert("a", "10.0.0.1", "fd00::1")},
			names{"10.0.0.1": "a", "fd00::1": "a"},
		},
		"an upsert releases the IPs that it omits": {
			[]*event{upsert("a", "10.0.0.1", "fd00::1"), upsert("a", "10.0.0.2")},
			names{"10.0.0.2": "a"},
		},
		"a removal releases all IPs of its sandbox and no others": {
			[]*event{upsert("a", "10.0.0.1", "fd00::1"), upsert("b", "10.0.0.2"), remove("a", "10.0.0.1")},
			names{"10.0.0.2": "b"},
		},
		"a late removal spares the next owner": {
			[]*event{upsert("a", "10.0.0.1"), upsert("b", "10.0.0.1"), remove("a", "10.0.0.1")},
			names{"10.0.0.1": "b"},
		},
		"an IP does not return to its previous owner": {
			[]*event{upsert("a", "10.0.0.1"), upsert("b", "10.0.0.1"), remove("b", "10.0.0.1")},
			names{},
		},
		"text that is no IP is skipped": {
			[]*event{upsert("a", "", "10.0.0", "10.0.0.1")},
			names{"10.0.0.1": "a"},
		},
	} {
		t.Run(behaviour, func(t *testing.T) {
			if got := namesIn(newIndex().after(test.events...)); !maps.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}

func TestOnlyKnownEventsFromTheSyncedMarkerOnGiveAView(t *testing.T) {
	index := newIndex()
	var got []bool
	for _, event := range []*event{upsert("a", "10.0.0.1"), {}, synced(), {}, remove("a")} {
		got = append(got, index.apply(event))
	}
	if want := []bool{false, false, true, false, true}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLookupIgnoresSpelling(t *testing.T) {
	view := newIndex().after(upsert("a", "10.0.0.1", "fd00::a"))
	for _, ip := range []string{"10.0.0.1", "::ffff:10.0.0.1", "FD00:0:0:0:0:0:0:A", "fd00::a%eth0"} {
		if _, ok := view.Lookup(netip.MustParseAddr(ip)); !ok {
			t.Errorf("%s has no owner", ip)
		}
	}
}

func TestChangesNameEachAffectedIPOnce(t *testing.T) {
	index := newIndex()
	before := index.after(
		upsert("same", "10.0.0.1"), upsert("gone", "10.0.0.2"),
		upsert("old", "10.0.0.3"), upsert("updated", "10.0.0.4"))
	after := index.after(
		remove("gone"), remove("old"), upsert("new", "10.0.0.3"), upsert("updated", "10.0.0.4"),
		upsert("added", "10.0.0.5"), upsert("brief", "10.0.0.6"), remove("brief"))

	want := []string{"10.0.0.2 gone>", "10.0.0.3 old>new", "10.0.0.4 updated>updated", "10.0.0.5 >added"}
	if got := describe(after.changesSince(before)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
