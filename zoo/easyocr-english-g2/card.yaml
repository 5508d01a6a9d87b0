format_version: 1
family: scene_text
task: word recognition
description: EasyOCR's English recognizer (VGG, BiLSTM, CTC), with its own preprocessing. Best on print and scans.
files:
  english_g2.pth:
    url: https://github.com/JaidedAI/EasyOCR/releases/download/v1.3/english_g2.zip
    member: english_g2.pth
    md5: 5864788e1821be9e454ec108d61b887d
    size: 15143997
convert:
  charset: '0123456789!"#$%&''()*+,-./:;<=>?@[\]^_`{|}~ €ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'
  height: 64
  width: 256
  resize: easyocr
license: Apache-2.0
data_credit: Trained and published by Jaided AI (EasyOCR).
