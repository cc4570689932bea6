// Package client keeps a local index of which pod on this node owns which IP, fed by
// podip-observer's unix socket.
//
// The index is either in step with the daemon or empty. While the daemon is away an IP
// can pass to another pod unseen, so the client forgets everything when the stream ends
// or the daemon hangs, and answers again after a complete new snapshot. A miss therefore
// means "not known", never "not a pod": fall back to the pod's status.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"
)

// DefaultSocket is where the daemon listens unless told otherwise.
const DefaultSocket = "/run/podip-observer/observer.sock"

const defaultStallTimeout = 5 * time.Second

var (
	// ErrConnecting is a view's error until the first attempt to connect has ended.
	ErrConnecting = errors.New("no snapshot from podip-observer yet")
	// ErrStalled means that the daemon kept the connection open but stopped answering.
	ErrStalled = errors.New("podip-observer does not answer")
	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("the podip-observer client is closed")
)

// Options configure a [Client]. The zero value suits a default installation.
type Options struct {
	// Socket is the path of the daemon's socket. The default is [DefaultSocket].
	Socket string
	// Namespaces limits the index to pods in these namespaces. Empty means all.
	Namespaces []string
	// Name is the name under which the daemon's --gate-subscribers lists this dataplane.
	// New pods are then held until [Client.Follow] or [View.Acknowledge] has acknowledged
	// a view that has them.
	Name string
	// StallTimeout is the longest that the client trusts its index after the daemon
	// last answered. The default is 5 seconds.
	StallTimeout time.Duration
	// Logger hears of each sync and each new reason for being out of step. The default
	// is [slog.Default].
	Logger *slog.Logger
}

// A Client follows the daemon in the background. It is safe for concurrent use.
type Client struct {
	options Options
	current atomic.Pointer[revision]
	cancel  context.CancelFunc
	done    chan struct{}
}

// A revision is a view and a channel that is closed when the next one exists.
type revision struct {
	view     View
	replaced chan struct{}
}

// New starts a client. The daemon need not be up: the client tries until it is closed.
func New(options Options) *Client {
	options.Socket = cmp.Or(options.Socket, DefaultSocket)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.StallTimeout <= 0 {
		options.StallTimeout = defaultStallTimeout
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &Client{options: options, cancel: cancel, done: make(chan struct{})}
	c.current.Store(&revision{View{err: ErrConnecting}, make(chan struct{})})
	go func() {
		defer close(c.done)
		c.stayConnected(ctx)
		c.show(View{err: ErrClosed})
	}()
	return c
}

// Close disconnects and empties the index. Calls that are waiting return [ErrClosed].
func (c *Client) Close() {
	c.cancel()
	<-c.done
}

// View returns the current state of the index. It never blocks.
func (c *Client) View() View {
	return c.current.Load().view
}

// LookupPod returns "namespace/name" of the pod that owns ip. It never blocks. This is
// the IPResolver interface of kube-network-policies.
//
// A name can be reused. To tell a pod from its predecessor, use [View.Lookup] and the UID.
func (c *Client) LookupPod(ip string) (key string, ok bool) {
	addr, err := netip.ParseAddr(ip)
	if err != nil {
		return "", false
	}
	record, ok := c.View().Lookup(addr)
	if !ok {
		return "", false
	}
	return record.GetNamespace() + "/" + record.GetName(), true
}

// WaitForSync waits until the index is in step with the daemon. If ctx ends first, the
// error also says what was in the way.
func (c *Client) WaitForSync(ctx context.Context) error {
	_, err := c.waitFor(ctx, func(view View) bool { return view.err == nil })
	return err
}

// WaitForOwner waits until ip has an owner, for a dataplane that is holding a packet.
func (c *Client) WaitForOwner(ctx context.Context, ip netip.Addr) (*Record, error) {
	view, err := c.waitFor(ctx, func(view View) bool {
		_, ok := view.Lookup(ip)
		return ok
	})
	record, _ := view.Lookup(ip)
	return record, err
}

// Follow calls handle with the current view, and again whenever it changes, together with
// the changes since the previous call. Losing the daemon removes every IP, and the resync
// adds them back.
//
// handle runs on the caller's goroutine. If it is slow it skips views, and delays neither
// lookups nor the daemon. Follow returns when handle fails, ctx ends or the client is closed.
//
// With [Options.Name], each view is acknowledged when handle returns nil, so return only
// once its rules are in place.
func (c *Client) Follow(ctx context.Context, handle func(View, []Change) error) error {
	var previous View
	for {
		now := c.current.Load()
		if err := handle(now.view, now.view.changesSince(previous)); err != nil {
			return err
		}
		// That fails only if the stream has ended, and the next snapshot is acknowledged instead.
		_ = now.view.Acknowledge(ctx)
		previous = now.view
		if err := now.waitUntilReplaced(ctx); err != nil {
			return err
		}
	}
}

func (c *Client) waitFor(ctx context.Context, wanted func(View) bool) (View, error) {
	for {
		now := c.current.Load()
		if wanted(now.view) {
			return now.view, nil
		}
		if err := now.waitUntilReplaced(ctx); err != nil {
			return View{}, err
		}
	}
}

func (r *revision) waitUntilReplaced(ctx context.Context) error {
	if r.view.err == ErrClosed {
		return ErrClosed
	}
	select {
	case <-r.replaced:
		return nil
	case <-ctx.Done():
		if r.view.err != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), r.view.err)
		}
		return ctx.Err()
	}
}

func (c *Client) show(view View) {
	close(c.current.Swap(&revision{view, make(chan struct{})}).replaced)
}
