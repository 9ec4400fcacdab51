package console

import (
	"context"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/store"
)

func (c *console) blocks(v *visit) error {
	blocks, err := c.Store.Read(v.r.Context()).Blocks(v.now)
	if err != nil {
		return err
	}
	return c.show(v, "blocks", page{Title: "Blocks", Section: "blocks", Data: struct {
		Blocks []*store.Block
		// Done is what became of the block that the visitor has just lifted.
		Done string
	}{blocks, v.query("done")}})
}

func (c *console) liftBlock(v *visit) error {
	done, err := c.oncePerForm(v, func(ctx context.Context) (string, error) {
		blocks, err := c.Store.Read(ctx).Blocks(v.now)
		if err != nil {
			return "", err
		}
		// The page may be older than the block's end, which is no mistake of the visitor's.
		if !slices.ContainsFunc(blocks, func(b *store.Block) bool { return b.ID == v.id() }) {
			return "gone", nil
		}
		return "lifted", c.Issuer.Unblock(ctx, v.id(), v.who.Name)
	})
	if err != nil {
		return err
	}
	return v.redirect(root + "/blocks?done=" + done)
}
