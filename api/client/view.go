package client

import (
	"context"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"podip-observer/api/observerv1"
)

// A Record describes a pod sandbox and its IPs. Records are shared: do not modify one.
type Record = observerv1.Record

// A View says who owns which IP at one moment. It never changes, so take a new one
// from [Client.View] for each decision. The zero View is empty.
type View struct {
	owners      map[netip.Addr]*Record
	err         error
	acknowledge func(context.Context) error
}

// A Change is an IP whose record differs between two views. Old is nil if the IP had
// no known owner, and New is nil if it has none now. With both set, either the same
// sandbox was updated or the IP has passed to another.
type Change struct {
	IP       netip.Addr
	Old, New *Record
}

// Err is nil if the view is in step with the daemon. Otherwise it says why not, and
// the view is empty.
func (v View) Err() error {
	return v.err
}

// Acknowledge tells the daemon that the rules for this view are in place, which lets the
// gate release its pods. It does nothing without [Options.Name], or if the view is out of step.
func (v View) Acknowledge(ctx context.Context) error {
	if v.acknowledge == nil {
		return nil
	}
	return v.acknowledge(ctx)
}

// Lookup returns the owner of ip. A zone and the IPv4-mapped form are ignored.
func (v View) Lookup(ip netip.Addr) (*Record, bool) {
	record, ok := v.owners[canonical(ip)]
	return record, ok
}

// All yields every IP with its owner, in no particular order. A dual-stack pod appears twice.
func (v View) All() iter.Seq2[netip.Addr, *Record] {
	return maps.All(v.owners)
}

// changesSince names each IP at most once, so the changes can be applied in any order.
func (v View) changesSince(old View) []Change {
	var changes []Change
	for ip, record := range old.owners {
		if v.owners[ip] == nil {
			changes = append(changes, Change{IP: ip, Old: record})
		}
	}
	for ip, record := range v.owners {
		if old.owners[ip] != record {
			changes = append(changes, Change{IP: ip, Old: old.owners[ip], New: record})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return a.IP.Compare(b.IP) })
	return changes
}

func canonical(ip netip.Addr) netip.Addr {
	return ip.WithZone("").Unmap()
}
