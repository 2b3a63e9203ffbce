"""Fine-tune a vision-language model with LoRA on `vqa-prep export hf`, and answer one split.

It needs trl and peft, but not vqa-prep. It is an example, so copy it and change what you like.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from datasets import load_dataset
from peft import LoraConfig
from tqdm import tqdm
from transformers import AutoModelForImageTextToText, AutoProcessor, set_seed
from trl import SFTConfig, SFTTrainer
from trl.data_utils import prepare_multimodal_messages

HAS_BFLOAT16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported()


def make_trainer(model: Any, processor: Any, rows: Any, output: Path, epochs: float) -> Any:
    """Return a trainer of LoRA adapters for the language model, with the loss on the answers."""
    settings = SFTConfig(
        output_dir=str(output),
        num_train_epochs=epochs,
        learning_rate=2e-4,
        per_device_train_batch_size=4,
        max_length=None,  # cutting a long row could remove its picture's tokens or its answer
        bf16=HAS_BFLOAT16,
        gradient_checkpointing=False,  # quicker; turn it on if a larger model runs out of memory
        save_strategy="no",
        report_to="none",
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules=r"(?!.*(vision|visual)).*\.[qkvo]_proj")
    return SFTTrainer(
        model, settings, train_dataset=rows, processing_class=processor, peft_config=lora
    )


def answer(model: Any, processor: Any, row: dict[str, Any]) -> str:
    """Return the model's reply to one row's prompt."""
    messages = prepare_multimodal_messages(row["prompt"], row["images"])
    inputs = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    ).to(model.device, model.dtype)
    tokens = model.generate(**inputs, max_new_tokens=32, do_sample=False, use_cache=True)
    return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="the folder that `vqa-prep export hf` wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--epochs", type=float, default=1, help="0 tries the model as it is")
    parser.add_argument("--split", default="val", help="the split to answer")
    args = parser.parse_args()

    set_seed(0)
    data = load_dataset(args.export)
    if args.epochs and "train" not in data:
        parser.error(f"{args.export} has no split train. To only predict, add --epochs 0.")
    if args.split not in data:
        print(f"{args.export} has no split {args.split}, so no question will be answered.")
    predictions = args.output / f"{args.split}_predictions.jsonl"
    predictions.unlink(missing_ok=True)  # if this run fails, an earlier one must not be scored
    args.output.mkdir(parents=True, exist_ok=True)

    processor = AutoProcessor.from_pretrained(args.model)
    if hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False  # SmolVLM would see up to 17 tiles
    dtype = torch.bfloat16 if HAS_BFLOAT16 else torch.float32
    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=dtype)
    if args.epochs:
        trainer = make_trainer(model, processor, data["train"], args.output, args.epochs)
        trainer.train()
        trainer.save_model()
        model = trainer.model
    if args.split in data:
        model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        replies = [
            {"question_id": row["question_id"], "answer": answer(model, processor, row).strip()}
            for row in tqdm(data[args.split], desc=args.split)
        ]
        predictions.write_text("".join(f"{json.dumps(reply)}\n" for reply in replies))
        print(f"Wrote {predictions}")


if __name__ == "__main__":
    main()
