// Command manpages writes a man page for each of quoll's commands, from its help.
package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"

	"quoll/cli/internal/command"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manpages FOLDER")
	}
	root := command.Root()
	root.DisableAutoGenTag = true
	header := &doc.GenManHeader{Section: "1", Source: "Quoll", Manual: "Quoll Manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
