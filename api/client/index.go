package client

import (
	"maps"
	"net/netip"

	"podip-observer/api/observerv1"
)

// index folds the events of one Watch stream. Every stream starts with a new one, so
// nothing from an earlier daemon survives a resync.
type index struct {
	owners map[netip.Addr]*Record
	synced bool
}

func newIndex() *index {
	return &index{owners: map[netip.Addr]*Record{}}
}

// apply reports whether there is a new view to show. Half a snapshot is not one.
func (x *index) apply(event *observerv1.WatchEvent) bool {
	switch event := event.GetEvent().(type) {
	case *observerv1.WatchEvent_Upsert:
		x.release(event.Upsert.GetSandboxId())
		for _, text := range event.Upsert.GetIps() {
			if ip, err := netip.ParseAddr(text); err == nil {
				x.owners[canonical(ip)] = event.Upsert
			}
		}
	case *observerv1.WatchEvent_Remove:
		x.release(event.Remove.GetSandboxId())
	case *observerv1.WatchEvent_Synced:
		x.synced = true
	default:
		return false // A kind of event from a newer daemon.
	}
	return x.synced
}

// release goes by sandbox, not by IP, so that a late removal cannot hit the IP's next owner.
func (x *index) release(sandboxID string) {
	maps.DeleteFunc(x.owners, func(_ netip.Addr, owner *Record) bool {
		return owner.GetSandboxId() == sandboxID
	})
}

// view copies the index. A node has a few hundred IPs, and readers then need no lock.
func (x *index) view() View {
	return View{owners: maps.Clone(x.owners)}
}
