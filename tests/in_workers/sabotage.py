"""Breaks the CPU server in the way that NANOVERL_TEST_SABOTAGE names. Imported through `model.external_lib`."""

import os

from nanoverl.plugin.cpu import rollout, server

if os.environ["NANOVERL_TEST_SABOTAGE"] == "weights":

    async def keep_random_weights(self, weights, global_steps=None, **_):
        list(weights)
        await self._server().__ray_call__.remote(lambda sampler: setattr(sampler, "version", global_steps))

    rollout.WeightSender.update_weights = keep_random_weights
else:

    def run_out_of_memory(*_):
        raise MemoryError("the sampler ran out of memory")

    server.sample = run_out_of_memory
