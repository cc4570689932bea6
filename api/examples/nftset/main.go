// Command nftset keeps two nftables sets, pods4 and pods6, equal to the IPs of this
// node's pods that match a label selector. Rules in the same table can refer to them.
//
// The sets are empty while the daemon is away, and after a clean exit, because an IP
// could then pass to a pod that does not match.
//
// With -name, the daemon's gate can hold each new pod until the sets have it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/signal"
	"syscall"
	"time"

	"github.com/google/nftables"
	"k8s.io/apimachinery/pkg/labels"

	"podip-observer/api/client"
)

var (
	socket    = flag.String("socket", client.DefaultSocket, "podip-observer's socket")
	tableName = flag.String("table", "podip", "the inet table of the sets; created if missing")
	selection = flag.String("selector", "", "a label selector, such as 'app=web,tier!=test' (default: all pods)")
	namespace = flag.String("namespace", "", "only pods in this namespace (default: all)")
	name      = flag.String("name", "", "acknowledge each update under this name, for the daemon's --gate-subscribers")
	delay     = flag.Duration("delay", 0, "wait this long before each update, to try the gate with a slow dataplane")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; a selector goes after -selector", flag.Arg(0))
	}
	selector, err := labels.Parse(*selection)
	if err != nil {
		return fmt.Errorf("-selector: %w", err)
	}
	// Closing a netfilter socket waits for the kernel to free what was replaced, so keep one.
	nft, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("opening nftables: %w", err)
	}
	defer nft.CloseLasting()

	options := client.Options{Socket: *socket, Name: *name}
	if *namespace != "" {
		options.Namespaces = []string{*namespace}
	}
	observer := client.New(options)
	defer observer.Close()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	err = observer.Follow(ctx, func(view client.View, _ []client.Change) error {
		time.Sleep(*delay)
		return fillSets(nft, view, selector)
	})
	if errors.Is(err, context.Canceled) {
		return fillSets(nft, client.View{}, selector)
	}
	return err
}

// fillSets replaces both sets in one transaction, so no packet sees them half filled.
func fillSets(nft *nftables.Conn, view client.View, selector labels.Selector) error {
	var v4, v6 []nftables.SetElement
	for ip, pod := range view.All() {
		if !matches(selector, pod) {
			continue
		}
		if element := (nftables.SetElement{Key: ip.AsSlice()}); ip.Is4() {
			v4 = append(v4, element)
		} else {
			v6 = append(v6, element)
		}
	}

	table := nft.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: *tableName})
	replace := func(name string, key nftables.SetDatatype, elements []nftables.SetElement) error {
		set := &nftables.Set{Table: table, Name: name, KeyType: key}
		if err := nft.AddSet(set, nil); err != nil {
			return err
		}
		nft.FlushSet(set)
		return nft.SetAddElements(set, elements)
	}
	err := errors.Join(replace("pods4", nftables.TypeIPAddr, v4), replace("pods6", nftables.TypeIP6Addr, v6))
	if err == nil {
		err = nft.Flush()
	}
	if err != nil {
		return fmt.Errorf("writing table inet %s (this needs CAP_NET_ADMIN): %w", *tableName, err)
	}
	return nil
}

// matches waits for the labels: a selector such as "tier!=test" would match unknown ones.
func matches(selector labels.Selector, pod *client.Record) bool {
	return selector.Empty() || pod.GetMetadataKnown() && selector.Matches(labels.Set(pod.GetLabels()))
}
