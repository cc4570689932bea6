package client

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"podip-observer/api/observerv1"
)

// A scriptedDaemon sends what the test tells it to, for orders of events that the real
// daemon cannot be made to produce. The lab's tests run the client against the real one.
type scriptedDaemon struct {
	observerv1.UnimplementedObserverServer
	server  *grpc.Server
	streams chan *scriptedStream
	hung    atomic.Bool
	pings   atomic.Int64
	applied chan *observerv1.AcknowledgeRequest
}

type scriptedStream struct {
	grpc.ServerStreamingServer[event]
	request *observerv1.WatchRequest
	end     chan error
}

func (d *scriptedDaemon) Watch(request *observerv1.WatchRequest, out grpc.ServerStreamingServer[event]) error {
	stream := &scriptedStream{out, request, make(chan error)}
	for streams := d.streams; ; streams = nil {
		select {
		case streams <- stream:
		case err := <-stream.end:
			return err
		case <-out.Context().Done():
			return nil
		}
	}
}

func (d *scriptedDaemon) Status(ctx context.Context, _ *observerv1.StatusRequest) (*observerv1.StatusResponse, error) {
	if d.hung.Load() {
		<-ctx.Done()
	}
	d.pings.Add(1)
	return &observerv1.StatusResponse{}, nil
}

func (d *scriptedDaemon) Acknowledge(_ context.Context, request *observerv1.AcknowledgeRequest) (*observerv1.AcknowledgeResponse, error) {
	d.applied <- request
	return &observerv1.AcknowledgeResponse{}, nil
}

type fixture struct {
	*testing.T
	ctx    context.Context
	client *Client
}

func setUp(t *testing.T, options Options) fixture {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	t.Chdir(t.TempDir()) // A socket's path must be short.
	options.Socket = "observer.sock"
	options.Logger = slog.New(slog.DiscardHandler)
	client := New(options)
	t.Cleanup(client.Close)
	return fixture{t, ctx, client}
}

func (f fixture) startDaemon() *scriptedDaemon {
	listener, err := net.Listen("unix", f.client.options.Socket)
	if err != nil {
		f.Fatal(err)
	}
	daemon := &scriptedDaemon{server: grpc.NewServer(), streams: make(chan *scriptedStream)}
	daemon.applied = make(chan *observerv1.AcknowledgeRequest, 16)
	observerv1.RegisterObserverServer(daemon.server, daemon)
	go daemon.server.Serve(listener)
	f.Cleanup(daemon.server.Stop)
	return daemon
}

// serve waits for the client's next Watch and sends it events.
func (f fixture) serve(daemon *scriptedDaemon, events ...*event) *scriptedStream {
	f.Helper()
	stream := next(f, daemon.streams)
	f.send(stream, events...)
	return stream
}

func (f fixture) send(stream *scriptedStream, events ...*event) {
	f.Helper()
	for _, event := range events {
		if err := stream.Send(event); err != nil {
			f.Fatal(err)
		}
	}
}

func next[T any](f fixture, from <-chan T) T {
	f.Helper()
	select {
	case value := <-from:
		return value
	case <-f.ctx.Done():
		f.Fatal("timed out")
		panic("unreachable")
	}
}

func (f fixture) expect(want names) {
	f.Helper()
	_, err := f.client.waitFor(f.ctx, func(view View) bool {
		return view.Err() == nil && maps.Equal(namesIn(view), want)
	})
	if err != nil {
		f.Fatalf("got %v, want %v: %v", namesIn(f.client.View()), want, err)
	}
}

// expectOutOfStep waits for a view that is out of step, and returns why it is.
func (f fixture) expectOutOfStep() error {
	f.Helper()
	view, err := f.client.waitFor(f.ctx, func(view View) bool {
		return view.Err() != nil && view.Err() != ErrConnecting
	})
	if err != nil {
		f.Fatalf("still in step: %v", err)
	}
	if left := namesIn(view); len(left) > 0 {
		f.Fatalf("out of step, yet it knows %v", left)
	}
	return view.Err()
}

func TestLookupPodAnswersWithTheKey(t *testing.T) {
	f := setUp(t, Options{Namespaces: []string{"default"}})
	stream := f.serve(f.startDaemon(), upsert("web", "10.0.0.1"), synced())
	if err := f.client.WaitForSync(f.ctx); err != nil {
		t.Fatal(err)
	}
	if got := stream.request.GetNamespaces(); !slices.Equal(got, []string{"default"}) {
		t.Errorf("asked for the namespaces %q", got)
	}
	for ip, want := range map[string]string{"10.0.0.1": "default/web", "10.0.0.2": "", "<nil>": ""} {
		if key, ok := f.client.LookupPod(ip); key != want || ok != (want != "") {
			t.Errorf("LookupPod(%q) = %q, %v", ip, key, ok)
		}
	}
}

func TestWaitForSyncSaysWhatIsInTheWay(t *testing.T) {
	f := setUp(t, Options{})
	f.expectOutOfStep()
	ctx, cancel := context.WithCancel(f.ctx)
	cancel()
	err := f.client.WaitForSync(ctx)
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "observer.sock: connect: no such file") {
		t.Errorf("got %v", err)
	}
}

func TestARestartForgetsThePreviousDaemon(t *testing.T) {
	f := setUp(t, Options{})
	first := f.startDaemon()
	f.serve(first, upsert("old", "10.0.0.1"), upsert("gone", "10.0.0.2"), synced())
	f.expect(names{"10.0.0.1": "old", "10.0.0.2": "gone"})

	first.server.Stop()
	f.expectOutOfStep()

	f.serve(f.startDaemon(), upsert("new", "10.0.0.1"), synced())
	f.expect(names{"10.0.0.1": "new"})
}

func TestEveryEndOfAStreamLeadsToAResync(t *testing.T) {
	for _, code := range []codes.Code{codes.OK, codes.DataLoss, codes.ResourceExhausted, codes.Unavailable} {
		t.Run(code.String(), func(t *testing.T) {
			f := setUp(t, Options{})
			daemon := f.startDaemon()
			stream := f.serve(daemon, upsert("old", "10.0.0.1"), synced())
			f.expect(names{"10.0.0.1": "old"})

			stream.end <- status.Error(code, "scripted")
			if err := f.expectOutOfStep(); code != codes.OK && status.Code(err) != code {
				t.Errorf("the view's error is %v", err)
			}

			f.serve(daemon, upsert("new", "10.0.0.2"), synced())
			f.expect(names{"10.0.0.2": "new"})
		})
	}
}

func TestHalfASnapshotLeavesNoTrace(t *testing.T) {
	f := setUp(t, Options{})
	daemon := f.startDaemon()
	f.serve(daemon, upsert("half", "10.0.0.1")).end <- status.Error(codes.Unavailable, "stopping")
	f.serve(daemon, upsert("whole", "10.0.0.2"), synced())
	f.expect(names{"10.0.0.2": "whole"})
}

func TestAQuietDaemonIsTrustedAndAHungOneIsNot(t *testing.T) {
	f := setUp(t, Options{StallTimeout: 2 * time.Second})
	daemon := f.startDaemon()
	f.serve(daemon, upsert("web", "10.0.0.1"), synced())
	for daemon.pings.Load() <= pingsPerStallTimeout && f.ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	f.expect(names{"10.0.0.1": "web"})

	daemon.hung.Store(true)
	if err := f.expectOutOfStep(); !errors.Is(err, ErrStalled) {
		t.Errorf("the view's error is %v", err)
	}
}

func TestWaitForOwnerReturnsWhenTheIPArrives(t *testing.T) {
	f := setUp(t, Options{})
	owner := make(chan string, 1)
	go func() {
		record, _ := f.client.WaitForOwner(f.ctx, netip.MustParseAddr("10.0.0.2"))
		owner <- record.GetName()
	}()
	f.serve(f.startDaemon(), upsert("other", "10.0.0.1"), synced(), upsert("wanted", "10.0.0.2"))
	if got := next(f, owner); got != "wanted" {
		t.Errorf("the owner is %q", got)
	}
}

func TestASlowFollowerSkipsViewsAndDelaysNoLookup(t *testing.T) {
	f := setUp(t, Options{})
	stream := f.serve(f.startDaemon(), upsert("a", "10.0.0.1"), synced())
	f.expect(names{"10.0.0.1": "a"})

	calls, proceed, ended := make(chan []string), make(chan bool), make(chan error)
	go func() {
		ended <- f.client.Follow(f.ctx, func(_ View, changes []Change) error {
			calls <- describe(changes)
			<-proceed
			return nil
		})
	}()
	expectCall := func(want ...string) {
		t.Helper()
		if got := next(f, calls); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	expectCall("10.0.0.1 >a")

	f.send(stream, remove("a"), upsert("b", "10.0.0.1"), remove("b"), upsert("c", "10.0.0.1"))
	f.expect(names{"10.0.0.1": "c"})
	proceed <- true
	expectCall("10.0.0.1 a>c")

	f.client.Close()
	close(proceed)
	expectCall("10.0.0.1 c>")
	if err := next(f, ended); err != ErrClosed {
		t.Errorf("Follow returned %v", err)
	}
}

func TestFollowReturnsItsHandlersError(t *testing.T) {
	f := setUp(t, Options{})
	failure := errors.New("scripted")
	if err := f.client.Follow(f.ctx, func(View, []Change) error { return failure }); err != failure {
		t.Errorf("Follow returned %v", err)
	}
}

func TestFollowAcknowledgesAViewOnlyAfterItsHandlerHasReturned(t *testing.T) {
	f := setUp(t, Options{Name: "firewall"})
	daemon := f.startDaemon()
	handling, handled := make(chan struct{}), make(chan struct{})
	go f.client.Follow(f.ctx, func(view View, _ []Change) error {
		if view.Err() == nil {
			handling <- struct{}{}
			<-handled
		}
		return nil
	})
	end := &observerv1.WatchEvent_Synced{Synced: &observerv1.Synced{Subscription: 3}}
	if name := f.serve(daemon, &event{Epoch: 9, Sequence: 41, Event: end}).request.GetName(); name != "firewall" {
		t.Fatalf("watched as %q", name)
	}

	next(f, handling)
	if len(daemon.applied) > 0 {
		t.Fatal("acknowledged while the handler was still at work")
	}
	close(handled)
	if got := next(f, daemon.applied); got.GetEpoch() != 9 || got.GetSubscription() != 3 || got.GetSequence() != 41 {
		t.Fatalf("acknowledged %v", got)
	}
}
