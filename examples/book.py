import sova

client = sova.Client()
result = client.call(need="book a table", message="Dinner at eight")
while result.question is not None:
    result = client.answer(result, input(result.question + " "))
print(result.text)
