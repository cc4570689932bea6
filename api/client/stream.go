package client

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"podip-observer/api/observerv1"
)

// The socket is local and the index is empty meanwhile, so retries stay frequent.
const (
	firstRetry   = 20 * time.Millisecond
	slowestRetry = 500 * time.Millisecond
)

// Several pings fit into one stall timeout, so that a single slow one ends nothing.
const pingsPerStallTimeout = 5

// stayConnected runs one stream after another until ctx ends.
func (c *Client) stayConnected(ctx context.Context) {
	retry := firstRetry
	for {
		err := c.watch(ctx)
		if ctx.Err() != nil {
			return
		}
		err = fmt.Errorf("watching %s: %w", c.options.Socket, err)
		before := c.View().err
		if before == nil {
			retry = firstRetry
		}
		if before == nil || before.Error() != err.Error() {
			c.show(View{err: err})
			c.options.Logger.Warn("out of step with podip-observer; retrying", "error", err)
		}

		select {
		case <-ctx.Done():
			return
		case <-time.After(retry/2 + rand.N(retry/2)):
		}
		retry = min(2*retry, slowestRetry)
	}
}

// watch follows one stream and returns why it ended. It dials anew, because gRPC's own
// reconnection backs off for up to two minutes.
func (c *Client) watch(ctx context.Context) error {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.options.Socket)
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	daemon := observerv1.NewObserverClient(conn)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go pingUntilStalled(ctx, daemon, c.options.StallTimeout, func() { cancel(ErrStalled) })

	err = c.receive(ctx, daemon)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (c *Client) receive(ctx context.Context, daemon observerv1.ObserverClient) error {
	stream, err := daemon.Watch(ctx, &observerv1.WatchRequest{Namespaces: c.options.Namespaces, Name: c.options.Name})
	if err != nil {
		return err
	}
	index := newIndex()
	var subscription uint64
	for {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		subscription = cmp.Or(subscription, event.GetSynced().GetSubscription())
		if index.apply(event) {
			view := index.view()
			if subscription != 0 {
				applied := &observerv1.AcknowledgeRequest{
					Epoch: event.GetEpoch(), Subscription: subscription, Sequence: event.GetSequence(),
				}
				view.acknowledge = func(ctx context.Context) error {
					_, err := daemon.Acknowledge(ctx, applied)
					return err
				}
			}
			c.show(view)
		}
		if event.GetSynced() != nil {
			c.options.Logger.Info("in step with podip-observer", "ips", len(index.owners))
		}
	}
}

// pingUntilStalled tells a hung daemon from a quiet node, which look alike on the stream.
// gRPC's keepalive would do, but cannot be set below ten seconds.
func pingUntilStalled(ctx context.Context, daemon observerv1.ObserverClient, timeout time.Duration, stalled func()) {
	deadline := time.AfterFunc(timeout, stalled)
	defer deadline.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(timeout / pingsPerStallTimeout):
		}
		if _, err := daemon.Status(ctx, &observerv1.StatusRequest{}); err == nil {
			deadline.Reset(timeout)
		}
	}
}
