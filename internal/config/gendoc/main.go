// Command gendoc writes the manual's page of flags to the file that it is given.
package main

import (
	"log"
	"os"

	"thimble/internal/config"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gendoc FILE")
	}
	if err := os.WriteFile(os.Args[1], []byte(config.Manual()), 0o644); err != nil {
		log.Fatal(err)
	}
}
