from tests.support.corpus import LLAMA
from tests.support.latent import LATENT, refusals
from tests.support.models import SMALL, randomize
from tests.support.variants import assert_exact, assert_refused, cases, yarn

ROPE = yarn(original_max_position_embeddings=16, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3)


@cases(
    published=ROPE,
    other_gains=ROPE | {"mscale_all_dim": 0.5},
    no_gain=ROPE | {"mscale_all_dim": 0.0, "attention_factor": 1.0},
)
def test_queries_grow_beyond_the_original_context(settings, tmp_path, out):
    import transformers

    config = transformers.Mistral4Config(**SMALL | LATENT, n_group=4, topk_group=2, rope_parameters=dict(settings))
    model = randomize(transformers.Mistral4ForCausalLM(config))
    model.save_pretrained(tmp_path)
    assert_exact(model, tmp_path, out, tokenizer=LLAMA)


@refusals(("partial_rotary_factor", 0.25), ("q_lora_rank", {"num_hidden_layers": 27}), ("scoring_func", "sigmoid"))
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("mistral4", key, settings)
