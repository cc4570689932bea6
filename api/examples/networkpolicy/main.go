// Command networkpolicy enforces NetworkPolicy with kube-network-policies, unmodified,
// and lets it learn the IPs of this node's pods from podip-observer instead of NRI.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/kube-network-policies/pkg/networkpolicy"

	"podip-observer/api/client"
)

var (
	socket     = flag.String("socket", client.DefaultSocket, "podip-observer's socket")
	statusOnly = flag.Bool("status-only", false, "use the pods' status alone, for comparison")
	kubeconfig = flag.String("kubeconfig", os.Getenv("KUBECONFIG"), "a kubeconfig file (default: the in-cluster account)")
	nodeName   = flag.String("node-name", os.Getenv("NODE_NAME"), "this node's name")
)

func main() {
	klog.InitFlags(nil)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	// With a wrong guess no pod would count as local, and nothing would be enforced.
	if *nodeName == "" {
		return errors.New("set -node-name or NODE_NAME")
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return fmt.Errorf("finding the apiserver: %w", err)
	}
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("making a client for the apiserver: %w", err)
	}
	if err := checkQueueSupport(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	factory := informers.NewSharedInformerFactory(cluster, 0)
	pods := &earlyPods{PodInformer: factory.Core().V1().Pods(), owners: func() owners { return client.View{} }}
	var observer *client.Client
	if !*statusOnly {
		observer = client.New(client.Options{Socket: *socket})
		defer observer.Close()
		pods.owners = func() owners { return observer.View() }
	}

	controller, err := networkpolicy.NewController(
		cluster, factory.Networking().V1().NetworkPolicies(), factory.Core().V1().Namespaces(), pods,
		nil, nil, nil, nil, // Only AdminNetworkPolicy needs these.
		networkpolicy.Config{NodeName: *nodeName, NRIdisabled: true, NetfilterBug1766Fix: true})
	if err != nil {
		return fmt.Errorf("setting up kube-network-policies: %w", err)
	}
	if observer != nil {
		go observer.Follow(ctx, pods.announce)
	}
	factory.Start(ctx.Done())
	return controller.Run(ctx)
}
