package main

import (
	"errors"
	"iter"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"podip-observer/api/client"
)

// The index in which kube-network-policies looks up a packet's addresses.
const podIPIndex = "podIPKeyIndex"

var errNoPod = errors.New("no known pod owns this IP")

// owners is what is needed of a [client.View].
type owners interface {
	Lookup(netip.Addr) (*client.Record, bool)
	All() iter.Seq2[netip.Addr, *client.Record]
}

// earlyPods is a pod informer that also knows the IPs that podip-observer has seen.
// Version 0.8 of kube-network-policies takes no resolver, but it does take the informer,
// and asks it two things: who owns an IP, and which IPs need their packets inspected.
type earlyPods struct {
	coreinformers.PodInformer
	owners   func() owners
	handlers []cache.ResourceEventHandler
}

func (p *earlyPods) Informer() cache.SharedIndexInformer {
	return earlyInformer{p.PodInformer.Informer(), p}
}

func (p *earlyPods) Lister() corelisters.PodLister {
	return earlyLister{p.PodInformer.Lister(), p}
}

// announce makes the library list the pods again when an IP changes hands. Call it only
// after the library has added its handlers.
func (p *earlyPods) announce(_ client.View, changes []client.Change) error {
	for _, change := range changes {
		if change.Old.GetSandboxId() == change.New.GetSandboxId() {
			continue
		}
		for _, record := range []*client.Record{change.Old, change.New} {
			if pod, ok := p.podOf(record); ok {
				for _, handler := range p.handlers {
					handler.OnUpdate(pod, pod)
				}
			}
		}
	}
	return nil
}

func (p *earlyPods) podOf(record *client.Record) (*corev1.Pod, bool) {
	pod, err := p.PodInformer.Lister().Pods(record.GetNamespace()).Get(record.GetName())
	return pod, err == nil && isSandboxOf(record, pod)
}

// isSandboxOf goes by UID, so that no sandbox gets the labels of another pod of its name.
func isSandboxOf(record *client.Record, pod *corev1.Pod) bool {
	uid := string(pod.UID)
	if staticUID, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]; ok {
		uid = staticUID
	}
	return record.GetUid() != "" && record.GetUid() == uid &&
		record.GetNamespace() == pod.Namespace && record.GetName() == pod.Name
}

type earlyInformer struct {
	cache.SharedIndexInformer
	pods *earlyPods
}

func (i earlyInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.pods.handlers = append(i.pods.handlers, handler)
	return i.SharedIndexInformer.AddEventHandler(handler)
}

func (i earlyInformer) GetIndexer() cache.Indexer {
	return earlyIndexer{i.SharedIndexInformer.GetIndexer(), i.pods}
}

type earlyIndexer struct {
	cache.Indexer
	pods *earlyPods
}

// ByIndex believes podip-observer before status, which can still show a released IP.
// Status serves other nodes' pods, and all pods while the daemon is away.
func (i earlyIndexer) ByIndex(index, value string) ([]any, error) {
	if index != podIPIndex {
		return i.Indexer.ByIndex(index, value)
	}
	ip, _ := netip.ParseAddr(value) // The zero address has no owner.
	if record, ok := i.pods.owners().Lookup(ip); ok {
		if pod, ok := i.pods.podOf(record); ok {
			return []any{pod}, nil
		}
		return nil, errNoPod
	}
	found, err := i.Indexer.ByIndex(index, value)
	if err == nil && len(found) == 0 {
		// Given an empty list the library asks its NRI plugin, which is nil when NRI is off.
		return nil, errNoPod
	}
	return found, err
}

type earlyLister struct {
	corelisters.PodLister
	pods *earlyPods
}

func (l earlyLister) Pods(namespace string) corelisters.PodNamespaceLister {
	return earlyNamespaceLister{l.PodLister.Pods(namespace), l.pods}
}

type earlyNamespaceLister struct {
	corelisters.PodNamespaceLister
	pods *earlyPods
}

// List shows the observed IPs in the pods' status. The library lets the packets of an IP
// that it does not find there pass uninspected, whatever the pod's own policy says.
func (l earlyNamespaceLister) List(selector labels.Selector) ([]*corev1.Pod, error) {
	pods, err := l.PodNamespaceLister.List(selector)
	byName := map[string][]*client.Record{}
	for _, record := range l.pods.owners().All() {
		byName[record.GetName()] = append(byName[record.GetName()], record)
	}
	for i, pod := range pods {
		for _, record := range byName[pod.Name] {
			if isSandboxOf(record, pod) {
				pods[i] = withIPs(pod, record.GetIps())
			}
		}
	}
	return pods, err
}

// withIPs copies the pod, because the informer's cache owns it.
func withIPs(pod *corev1.Pod, ips []string) *corev1.Pod {
	changed := *pod
	changed.Status.PodIPs = nil
	for _, ip := range ips {
		changed.Status.PodIPs = append(changed.Status.PodIPs, corev1.PodIP{IP: ip})
	}
	return &changed
}
