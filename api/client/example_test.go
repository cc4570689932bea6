package client_test

import (
	"context"
	"fmt"
	"log"

	"podip-observer/api/client"
)

func ExampleClient_Follow() {
	observer := client.New(client.Options{})
	defer observer.Close()

	err := observer.Follow(context.Background(), func(_ client.View, changes []client.Change) error {
		for _, change := range changes {
			if pod := change.New; pod != nil {
				fmt.Println(change.IP, "belongs to", pod.Namespace+"/"+pod.Name)
			} else {
				fmt.Println(change.IP, "has no known owner")
			}
		}
		return nil
	})
	log.Print(err)
}
