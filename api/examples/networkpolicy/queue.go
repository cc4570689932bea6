package main

import (
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// checkQueueSupport adds and deletes a queue rule in one transaction. On a kernel without
// that expression the library logs a line, enforces nothing and keeps running.
func checkQueueSupport() error {
	var nft nftables.Conn
	table := nft.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "podip-queue-check"})
	chain := nft.AddChain(&nftables.Chain{Table: table, Name: "unused"})
	nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Queue{}}})
	nft.DelTable(table)
	if err := nft.Flush(); err != nil {
		return fmt.Errorf("adding an nftables queue rule, which needs CONFIG_NFT_QUEUE and CAP_NET_ADMIN: %w", err)
	}
	return nil
}
