package main

import (
	"context"

	"thimble/internal/config"
	"thimble/internal/instance"
	"thimble/internal/server"
)

func serve(ctx context.Context, args []string) error {
	c := config.Default()
	flags := config.NewFlags("serve", "thimble serve (-m FILE | -hf OWNER/REPO[:QUANT]) [flags]", &c,
		config.ModelFlags, config.DraftFlags, config.SamplingFlags, config.ChatFlags, config.CacheFlags, config.ServerFlags)
	if err := parseOnlyFlags(flags, &c, args); err != nil {
		return err
	}
	listener, err := server.Listen(c.Server)
	if err != nil {
		return err
	}
	return server.Serve(ctx, listener, c.Server, func() (*instance.Instance, error) { return instance.Open(ctx, c) })
}
