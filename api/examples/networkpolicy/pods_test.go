package main

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/kube-network-policies/pkg/networkpolicy"

	"podip-observer/api/client"
)

const ip = "10.0.0.1"

type observed map[netip.Addr]*client.Record

func (o observed) Lookup(ip netip.Addr) (*client.Record, bool) { return o[ip], o[ip] != nil }
func (o observed) All() iter.Seq2[netip.Addr, *client.Record]  { return maps.All(o) }

func sandbox(name, uid string) *client.Record {
	return &client.Record{SandboxId: "of-" + uid, Namespace: "default", Name: name, Uid: uid, Ips: []string{ip}}
}

func pod(name, uid string, statusIPs ...string) *corev1.Pod {
	meta := metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(uid)}
	return withIPs(&corev1.Pod{ObjectMeta: meta}, statusIPs)
}

// informerWith hands the informer to the real library, which adds its index, and starts nothing.
func informerWith(t *testing.T, owner *client.Record, cached ...*corev1.Pod) *earlyPods {
	seen := observed{}
	if owner != nil {
		seen[netip.MustParseAddr(ip)] = owner
	}
	cluster := kubernetes.NewForConfigOrDie(&rest.Config{})
	factory := informers.NewSharedInformerFactory(cluster, 0)
	pods := &earlyPods{PodInformer: factory.Core().V1().Pods(), owners: func() owners { return seen }}
	_, err := networkpolicy.NewController(
		cluster, factory.Networking().V1().NetworkPolicies(), factory.Core().V1().Namespaces(), pods,
		nil, nil, nil, nil, networkpolicy.Config{NodeName: "node", NRIdisabled: true})
	if err != nil {
		t.Fatal(err)
	}
	for _, pod := range cached {
		if err := pods.Informer().GetIndexer().Add(pod); err != nil {
			t.Fatal(err)
		}
	}
	return pods
}

func TestWhoOwnsAnIP(t *testing.T) {
	mirror := pod("static", "mirror-uid")
	mirror.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "static-uid"}

	for behaviour, test := range map[string]struct {
		owner  *client.Record
		cached []*corev1.Pod
		want   string
	}{
		"the observer knows before status":   {sandbox("new", "1"), []*corev1.Pod{pod("new", "1")}, "new"},
		"the observer beats a stale status":  {sandbox("new", "1"), []*corev1.Pod{pod("old", "2", ip), pod("new", "1")}, "new"},
		"also when its pod is not cached":    {sandbox("new", "1"), []*corev1.Pod{pod("old", "2", ip)}, ""},
		"another pod of the name is no hit":  {sandbox("web", "1"), []*corev1.Pod{pod("web", "2")}, ""},
		"a static pod is its mirror":         {sandbox("static", "static-uid"), []*corev1.Pod{mirror}, "static"},
		"status serves what is not observed": {nil, []*corev1.Pod{pod("remote", "1", ip)}, "remote"},
		"a miss is never an empty list":      {nil, nil, ""},
	} {
		t.Run(behaviour, func(t *testing.T) {
			found, err := informerWith(t, test.owner, test.cached...).Informer().GetIndexer().ByIndex(podIPIndex, ip)
			if test.want == "" {
				if err != errNoPod {
					t.Errorf("got %v, %v", found, err)
				}
			} else if len(found) != 1 || found[0].(*corev1.Pod).Name != test.want {
				t.Errorf("got %v, %v", found, err)
			}
		})
	}
}

func TestListShowsObservedIPsAndLeavesTheCacheAlone(t *testing.T) {
	cached := pod("web", "1")
	listed, err := informerWith(t, sandbox("web", "1"), cached).Lister().Pods("default").List(labels.Everything())
	if err != nil || len(listed) != 1 || !slices.Equal(listed[0].Status.PodIPs, []corev1.PodIP{{IP: ip}}) {
		t.Errorf("got %v, %v", listed, err)
	}
	if len(cached.Status.PodIPs) > 0 {
		t.Error("the cached pod was changed")
	}
}

func TestOnlyAChangeOfOwnerIsAnnounced(t *testing.T) {
	pods := informerWith(t, nil, pod("a", "1"), pod("b", "2"))
	var updated []string
	pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, pod any) { updated = append(updated, pod.(*corev1.Pod).Name) },
	})
	a, b := sandbox("a", "1"), sandbox("b", "2")
	pods.announce(client.View{}, []client.Change{{New: a}, {Old: a, New: sandbox("a", "1")}, {Old: a, New: b}, {Old: b}})
	if want := []string{"a", "a", "b", "b"}; !slices.Equal(updated, want) {
		t.Errorf("got %q, want %q", updated, want)
	}
}
